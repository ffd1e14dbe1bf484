// Bindings that parse packets, frames and the index of a run.
#include "bindings/python/backend.hpp"
#include "bindings/python/record.hpp"
#include "codec/reading/record_summary.hpp"
#include "format/container/packet.hpp"
#include "format/container/run_directory.hpp"
#include "format/index/block_index.hpp"
#include "format/index/step_index.hpp"

namespace insitu {
namespace {

using Field = FieldStepSummary;

// Wraps `parse`, a function of a ByteSpan, as a function of a Python buffer.
template <class Parse>
auto bind_parser(Parse parse) {
  return [parse](const py::buffer& bytes) { return parse(view_buffer(bytes.request())); };
}

py::list split_bundle(ByteSpan bundle) {
  py::list records;
  for (const Bytes& record : unbundle_records(bundle))
    records.append(py::bytes(reinterpret_cast<const char*>(record.data()), record.size()));
  return records;
}

// Returns the location of the body of the frame that starts with `bytes`, as offset, size and kind.
std::tuple<Index, std::uint64_t, int> read_frame_header(ByteSpan bytes) {
  ByteReader in{bytes};
  const auto [kind, size] = Frame::read_header(in);
  return {Frame::get_header_size(kind), size, int(kind)};
}

// Returns an array [block, offset or size or kind or bundle index].
py::array read_page(ByteSpan chunk) {
  Indices rows;
  for (const FrameLocation& location : deserialize_page(chunk))
    rows.insert(rows.end(), {location.offset, location.size, Index(location.kind), location.bundle_index});
  const Indices shape{std::ssize(rows) / 4, 4};
  return move_to_numpy(std::move(rows), shape);
}

// Returns the first block's layout, the limits [block, start or stop, axis], and each block's rank.
py::tuple read_decomposition(const py::buffer& chunk, const py::function& decompress) {
  const Decomposition decomposition = Decomposition::deserialize(
      view_buffer(chunk.request()), [&](ByteSpan bytes) { return copy_buffer(decompress(borrow_as_numpy(bytes))); });
  const Index block_count = std::ssize(decomposition.ranks);
  return py::make_tuple(
      decomposition.layout,
      move_to_numpy(decomposition.get_limits(), {block_count, 2, std::ssize(decomposition.layout.shape)}),
      move_to_numpy(decomposition.ranks, {block_count}));
}

auto find_blocks(const ContiguousArray<Index>& limits, const Indices& start, const Indices& stop) {
  const Indices expected_shape{limits.ndim() ? limits.shape(0) : 0, 2, std::ssize(start)};
  if (get_shape(limits) != expected_shape || start.size() != stop.size()) {
    throw_invalid_argument("the box from " + format_indices(start) + " to " + format_indices(stop) +
                           " does not have the axes of block limits of shape " + format_indices(get_shape(limits)));
  }
  return find_overlapping_blocks(limits.data(), limits.shape(0), start, stop);
}

StepSummary summarize_python_record(const PythonRecord& record, const MissingRule& rule) {
  StepSummary summary = summarize_record(record.get_metadata_record(), rule);
  if (record.original || record.error_bound != get_error_bound(record)) mark_transcoded(record.error_bound, summary);
  return summary;
}

std::optional<double> omit_infinite(double value) { return std::isinf(value) ? std::nullopt : std::optional(value); }

// Returns a getter of a dictionary, by field index, of `get_value(field)`.
template <class GetValue>
auto bind_fields(GetValue get_value) {
  return [get_value](const StepSummary& summary) {
    py::dict values;
    for (const auto& [field_index, field] : summary.fields) values[py::int_(field_index)] = py::cast(get_value(field));
    return values;
  };
}

// Returns a getter of the ranges at `index` of the fields in which they are not empty.
auto bind_ranges(Field::Maximum index) {
  return [index](const StepSummary& summary) {
    py::dict ranges;
    for (const auto& [field_index, field] : summary.fields) {
      if (const auto [low, high] = field.get_range(index); low <= high)
        ranges[py::int_(field_index)] = py::make_tuple(low, high);
    }
    return ranges;
  };
}

auto get_targets(const Field& field) {
  return std::tuple{omit_infinite(-field.maxima[Field::kNegatedPsnr]),
                    omit_infinite(field.maxima[Field::kFixedValueRange]),
                    omit_infinite(field.maxima[Field::kRelativeBound])};
}

// Returns the number of measured points, and then the root mean square over them for each norm.
std::vector<double> get_measured_error(const Field& field) {
  const Index point_count = field.sums[Field::kMeasuredPoints];
  std::vector<double> values{double(point_count)};
  for (const double norm : field.norms) values.push_back(convert_norm_to_rms(norm, point_count));
  return values;
}

py::dict get_section_sizes(const StepSummary& summary) {
  py::dict sizes;
  for (size_t group = 0; const char* name : StepSummary::kSectionGroupNames)
    sizes[name] = summary.sums[StepSummary::kFirstSectionSize + group++];
  return sizes;
}

void bind_summary(py::module_& module) {
  using Summary = StepSummary;
  const auto bind_sum = [](Summary::Sum index) {
    return [index](const Summary& summary) { return summary.sums[index]; };
  };
  const auto bind_flag = [](Summary::Sum index) {
    return [index](const Summary& summary) { return summary.sums[index] > 0; };
  };
  py::class_<Summary>(module, "StepSummary")
      .def(py::init())
      .def_static("from_record", summarize_python_record)
      .def_static("parse", bind_parser(deserialize_summary))
      .def("merge", &Summary::merge)
      .def("resolve_generator_ranges", &Summary::resolve_generator_ranges)
      .def("get_downsampling_rmse",
           [](const Summary& summary, Index value_count) {
             return convert_norm_to_rms(summary.norms[Summary::kDownsamplingError], value_count);
           })
      .def_property_readonly("block_count", bind_sum(Summary::kBlocks))
      .def_property_readonly("checksum", bind_sum(Summary::kChecksums))
      .def_property_readonly("has_coarse_fields", bind_flag(Summary::kCoarseBlocks))
      .def_property_readonly("has_lossless_blocks", bind_flag(Summary::kLosslessBlocks))
      .def_property_readonly("has_masked_values", bind_flag(Summary::kMaskedBlocks))
      .def_property_readonly("has_unmeasured_fields", bind_flag(Summary::kUnmeasuredBlocks))
      .def_property_readonly("is_denoisable", bind_flag(Summary::kDenoisableBlocks))
      .def_property_readonly("reports_error", bind_flag(Summary::kReportingBlocks))
      .def_property_readonly(
          "has_full_values",
          [](const Summary& summary) { return summary.sums[Summary::kCoarseBlocks] < summary.sums[Summary::kBlocks]; })
      .def_property_readonly(
          "steps_since_keyframe",
          [](const Summary& summary) { return int(std::max(summary.maxima[Summary::kFramesSinceKeyframe], 0.0)); })
      .def_property_readonly("error_bound",
                             [](const Summary& summary) { return omit_infinite(summary.maxima[Summary::kErrorBound]); })
      .def_property_readonly("section_sizes", get_section_sizes)
      .def_property_readonly("valid_ranges", bind_ranges(Field::kValidRange))
      .def_property_readonly("generator_ranges", bind_ranges(Field::kGeneratorRange))
      .def_property_readonly("field_targets", bind_fields(get_targets))
      .def_property_readonly("field_errors", bind_fields(get_measured_error))
      .def_property_readonly("field_error_bounds", bind_fields([](const Field& field) {
                               return omit_infinite(field.maxima[Field::kErrorBound]);
                             }));
}

}  // namespace

void bind_index(py::module_& module) {
  module.attr("STEP_INDEX_FILE_NAME") = kStepIndexFileName;
  module.attr("BLOCK_INDEX_FILE_NAME") = kBlockIndexFileName;
  module.attr("MAX_PACKET_BLOCK_COUNT") = kMaxPacketBlockCount;

  py::class_<Packet>(module, "Packet")
      .def_readonly("session_step", &Packet::step)
      .def_readonly("variable_step", &Packet::variable_step)
      .def_readonly("variable_count", &Packet::variable_count)
      .def_readonly("time", &Packet::time)
      .def_readonly("name", &Packet::name)
      .def_readonly("attributes", &Packet::attributes)
      .def_readonly("size", &Packet::size)
      .def_readonly("is_single_record", &Packet::is_single_record)
      .def_readonly("header_offset", &Packet::header_offset)
      .def_readonly("offset", &Packet::offset)
      .def_readonly("checksum", &Packet::checksum)
      .def_static("find", [](const py::buffer& file, size_t start_offset, size_t stop_offset) {
        return Packet::find(view_buffer(file.request()), start_offset, stop_offset);
      });

  py::class_<ByteRange>(module, "ByteRange")
      .def_readonly("offset", &ByteRange::offset)
      .def_readonly("size", &ByteRange::size);
  py::class_<IndexedVariable>(module, "IndexedVariable")
      .def_readonly("name", &IndexedVariable::name)
      .def_readonly("variable_step", &IndexedVariable::variable_step)
      .def_readonly("stored_bytes", &IndexedVariable::stored_bytes)
      .def_readonly("decomposition", &IndexedVariable::decomposition)
      .def_readonly("summary", &IndexedVariable::summary)
      .def_readonly("page_table_size", &IndexedVariable::page_table_size);
  py::class_<IndexedStep>(module, "IndexedStep")
      .def_readonly("session_step", &IndexedStep::step)
      .def_readonly("time", &IndexedStep::time)
      .def_readonly("is_parallel", &IndexedStep::is_parallel)
      .def_readonly("packets", &IndexedStep::packets)
      .def_readonly("fingerprint", &IndexedStep::fingerprint)
      .def_readonly("attribute_offsets", &IndexedStep::attribute_offsets)
      .def_readonly("variables", &IndexedStep::variables)
      .def_static("parse_all", bind_parser(IndexedStep::read_all));

  module.attr("FINGERPRINTED_BYTES") = kFingerprintedBytes;
  module.def("compute_fingerprint", [](std::uint32_t header_checksum, const py::buffer& packets) {
    return compute_fingerprint(header_checksum, view_buffer(packets.request()));
  });
  module.def("read_frame_header", bind_parser(read_frame_header));
  module.def("split_bundle", bind_parser(split_bundle));
  module.def("read_page", bind_parser(read_page));
  module.def("read_page_table", bind_parser([](ByteSpan chunk) {
               const PageTable table = PageTable::deserialize(chunk);
               return std::pair{table.block_counts, table.page_sizes};
             }));
  module.def("read_decomposition", read_decomposition);
  module.def("find_overlapping_blocks", find_blocks);
  bind_summary(module);
}

}  // namespace insitu
