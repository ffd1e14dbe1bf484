// Bindings that parse packets, frames and the metadata of records.
#include "bindings/python/record.hpp"

#include "codec/masks/valid_values.hpp"
#include "codec/operator_record.hpp"
#include "codec/sampling/error_sketch.hpp"
#include "codec/sampling/measured_error.hpp"
#include "codec/sampling/tile_sampling.hpp"
#include "format/container/frame.hpp"
#include "format/field_header.hpp"
#include "format/repeat_record.hpp"

namespace insitu {
namespace {

using RangeMap = std::map<Index, std::pair<double, double>>;  // The keys are field indices.

std::unique_ptr<PythonRecord> parse_record(const py::buffer& bytes) {
  return std::make_unique<PythonRecord>(bytes.request());
}

// `read_range(offset, size)` returns a buffer. The record must be destroyed with the GIL held.
std::unique_ptr<PythonRecord> open_record(const py::function& read_range, Index size) {
  const auto read_bytes = [read_range](Index offset, Index byte_count) {
    const py::gil_scoped_acquire acquire;
    const py::buffer_info buffer = read_range(offset, byte_count).cast<py::buffer>().request();
    const ByteSpan bytes = view_buffer(buffer);
    return Bytes(bytes.begin(), bytes.end());
  };
  return std::make_unique<PythonRecord>(read_bytes, size);
}

std::unique_ptr<PythonRecord> parse_operator_record(const py::buffer& bytes, const Layout& block_layout) {
  std::unique_ptr<PythonRecord> record = parse_record(bytes);
  if (auto transcoded = transcode_operator_record(*record, block_layout)) {
    std::unique_ptr<PythonRecord> original = std::move(record);
    record = parse_record(move_to_numpy(std::move(transcoded->bytes)));
    record->error_bound = original->error_bound;
    if (transcoded->has_same_fields) record->original = std::move(original);
  }
  record->block_layout = block_layout;
  return record;
}

py::dict get_section_sizes(const PythonRecord& record) {
  const auto sum_sizes = [&](auto... tags) { return (record.open_section(tags).get_size() + ...); };
  py::dict sizes;
  sizes["coarse"] = sum_sizes(SectionTag::transform);
  sizes["exact"] = sum_sizes(SectionTag::exact);
  sizes["samples"] = sum_sizes(SectionTag::samples);
  sizes["audit"] = sum_sizes(SectionTag::error_sketch, SectionTag::measured_error);
  sizes["masks"] = sum_sizes(SectionTag::masked_values, SectionTag::constant_regions, SectionTag::boundary_residuals);
  sizes["bounded"] = sum_sizes(SectionTag::predictive);
  sizes["detail"] = sum_sizes(SectionTag::quality, SectionTag::logarithmic);
  sizes["lossless"] = sum_sizes(SectionTag::values, SectionTag::lossless, SectionTag::integer);
  return sizes;
}

// Returns the absolute error bound of each field, by field index.
std::map<Index, std::optional<double>> get_field_error_bounds(const PythonRecord& record) {
  const Layout& layout = record.layout;
  std::map<Index, std::optional<double>> bounds;
  if (!layout.is_reduced()) return bounds;
  const std::vector<FieldCoding> codings = read_codings(record);
  const auto fields = layout.list_fields(get_contiguous_strides(layout.count));
  for (size_t position = 0; position < fields.size(); ++position)
    bounds[fields[position].index] =
        record.has_section(SectionTag::values) ? record.error_bound : codings[position].bound;
  return bounds;
}

// Returns the coding of each field, by field index. A block that is stored as plain values has none.
std::map<Index, FieldCoding> get_field_codings(const Record& record) {
  std::map<Index, FieldCoding> codings_by_field;
  if (record.has_section(SectionTag::values)) return codings_by_field;
  const std::vector<FieldCoding> codings = read_codings(record);
  const auto fields = record.layout.list_fields(get_contiguous_strides(record.layout.count));
  for (size_t position = 0; position < fields.size(); ++position)
    codings_by_field[fields[position].index] = codings[position];
  return codings_by_field;
}

// Returns the requested PSNR, value range and relative bound of each field, by field index.
auto get_field_targets(const PythonRecord& record) {
  using Target = std::optional<double>;
  std::map<Index, std::tuple<Target, Target, Target>> targets;
  for (const auto& [field_index, coding] : get_field_codings(record.get_metadata_record()))
    targets[field_index] = {coding.psnr, coding.value_range, coding.relative_bound};
  return targets;
}

// Returns the fields whose decoded values a generator may change, since they have no pointwise bound.
Indices list_denoisable_fields(const PythonRecord& record) {
  Indices field_indices;
  for (const auto& [field_index, coding] : get_field_codings(record)) {
    if (coding.mode == FieldMode::quality && !coding.bound) field_indices.push_back(field_index);
  }
  return field_indices;
}

// Returns the sums of the sketch of the block `values` whose signs `error` stores for the coding error, each
// multiplied by that sign.
std::vector<double> compare_sketch(const MeasuredError& error, const ContiguousArray<float>& values) {
  RowSketch sketch(error.step);
  sketch.add_tile_group(make_view(values.data(), values));
  std::vector<double> sums = sketch.get_sums(error.is_sum_negative.size());
  for (size_t index = 0; index < sums.size(); ++index) sums[index] *= error.is_sum_negative[index] ? -1 : 1;
  return sums;
}

// Returns whether any field stores only a coarse grid, from which a generator must restore its values.
bool has_coarse_fields(const PythonRecord& record) {
  if (record.has_section(SectionTag::values)) return false;
  return std::ranges::count(read_codings(record), FieldMode::coarse, &FieldCoding::mode) > 0;
}

void add_range_unless_empty(Index field_index, Range range, RangeMap& ranges) {
  if (range.low <= range.high) ranges[field_index] = {range.low, range.high};
}

RangeMap read_inlier_ranges(const PythonRecord& record) {
  RangeMap ranges;
  if (record.get_metadata_record().has_section(SectionTag::values)) return ranges;
  for (const FieldHeader& header : FieldHeader::read_all(record.get_metadata_record()))
    add_range_unless_empty(header.field_index, header.range, ranges);
  return ranges;
}

RangeMap find_valid_ranges(const PythonRecord& record, const MissingRule& rule) {
  RangeMap ranges;
  for (const auto& [field_index, summary] : summarize_valid_values(record.get_metadata_record(), rule))
    add_range_unless_empty(field_index, summary.range, ranges);
  return ranges;
}

std::map<Index, Index> count_outliers(const PythonRecord& record, const MissingRule& rule) {
  std::map<Index, Index> counts;
  for (const auto& [field_index, summary] : summarize_valid_values(record.get_metadata_record(), rule))
    counts[field_index] = summary.outlier_count;
  return counts;
}

std::optional<double> get_fill_value(const PythonRecord& record) {
  if (!record.has_section(SectionTag::fill_value)) return std::nullopt;
  return ByteReader{record.get_section(SectionTag::fill_value)}.read_fixed<double>();
}

double get_sketched_fraction(const PythonRecord& record) {
  return make_sketch_tiling(record.get_metadata_record().layout.get_axes()).get_sketched_fraction();
}

}  // namespace

void bind_record(py::module_& module) {
  py::register_exception<UnsupportedVersionError>(module, "UnsupportedVersionError", PyExc_ValueError);

  py::class_<MeasuredError>(module, "BlockError")
      .def_readonly("valid_count", &MeasuredError::valid_count)
      .def_readonly("error_rms", &MeasuredError::error_rms)
      .def_readonly("value_rms", &MeasuredError::value_rms)
      .def_readonly("gradient_error_rms", &MeasuredError::gradient_error_rms)
      .def_readonly("gradient_rms", &MeasuredError::gradient_rms)
      .def_readonly("sketched_group", &MeasuredError::sketched_group)
      .def_readonly("sketched_share", &MeasuredError::sketched_share)
      .def_property_readonly("sign_count", [](const MeasuredError& error) { return error.is_sum_negative.size(); })
      .def("compare_sketch", compare_sketch);

  py::class_<PythonRecord>(module, "Record")
      .def(py::init(&parse_record))
      .def_static("open", open_record)
      .def("verify", &Record::verify)
      .def_property_readonly("byte_count", &Record::get_byte_count)
      .def_static("from_operator_block", parse_operator_record)
      .def_readonly("layout", &PythonRecord::block_layout)
      .def_readonly("steps_since_keyframe", &Record::frames_since_keyframe)
      .def_property_readonly("is_repeat", [](const PythonRecord& record) { return is_repeat_record(record); })
      .def_readonly("checksum", &Record::checksum)
      .def_readonly("version", &Record::version)
      .def_readonly("error_bound", &PythonRecord::error_bound)
      .def_property_readonly("field_error_bounds", get_field_error_bounds)
      .def_property_readonly("field_targets", get_field_targets)
      .def_property_readonly("denoisable_fields", list_denoisable_fields)
      .def_property_readonly("has_coarse_fields", has_coarse_fields)
      .def_property_readonly("fill_value", get_fill_value)
      .def_property_readonly("has_masked_values",
                             [](const PythonRecord& record) { return record.has_section(SectionTag::masked_values); })
      .def_property_readonly("section_sizes", get_section_sizes)
      .def_property_readonly("sketched_fraction", get_sketched_fraction)
      .def("read_inlier_ranges", read_inlier_ranges)
      .def("find_valid_ranges", find_valid_ranges)
      .def("count_outliers", count_outliers)
      .def("read_measured_errors",
           [](const PythonRecord& record) { return MeasuredError::read_all(record.get_metadata_record()); })
      .def("read_error_sketches",
           [](const PythonRecord& record) { return ErrorSketch::read_all(record.get_metadata_record()); });
}

}  // namespace insitu
