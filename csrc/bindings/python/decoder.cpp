// Bindings of the decoders and their results. Positions and arrays have only the spatial axes of a field.
#include <variant>

#include "bindings/python/record.hpp"
#include "codec/coarse/cell_sums.hpp"
#include "codec/reading/block_decoder.hpp"
#include "codec/sampling/error_sketch.hpp"
#include "core/parallel.hpp"

namespace insitu {
namespace {

// A BlockDecoder or a TileGroupDecoder, the record that it decodes next, and whether the result is needed.
using DecodeTask = std::tuple<std::variant<BlockDecoder*, TileGroupDecoder*>, PythonRecord*, bool>;
using DecodeResult = std::variant<std::shared_ptr<DecodedBlock>, std::shared_ptr<DecodedTileGroup>>;

// Calls `function`, and adds the block of `record` to the message of a std::invalid_argument.
template <class Function>
auto call_for_block(const PythonRecord& record, Function function) {
  try {
    return function();
  } catch (const std::invalid_argument& error) {
    throw_invalid_argument(concat("block ", format_indices(record.block_layout.count), " at start ",
                                  format_indices(record.block_layout.start), ": ", error.what()));
  }
}

// Reads the pages of all `tasks` on this thread, so that neighbouring tile groups share one read.
void fetch_pages(const std::vector<DecodeTask>& tasks) {
  std::map<const PythonRecord*, std::vector<ByteSpan>> ranges;
  for (const auto& [decoder, record, keeps_result] : tasks) {
    const RecordFields& fields = *call_for_block(*record, [&] { return &record->get_fields(); });
    if (const auto* group_decoder = std::get_if<TileGroupDecoder*>(&decoder)) {
      fields.list_tile_group_ranges((*group_decoder)->field_index, (*group_decoder)->group, ranges[record]);
    } else {
      fields.list_block_ranges(ranges[record]);
    }
  }
  for (const auto& [record, record_ranges] : ranges) record->fetch(record_ranges);
}

DecodeResult run_task(const DecodeTask& task) {
  const auto& [decoder, record, keeps_result] = task;
  if (const auto* group_decoder = std::get_if<TileGroupDecoder*>(&decoder))
    return (*group_decoder)->decode(record->get_fields(), keeps_result);
  const auto block = std::get<BlockDecoder*>(decoder)->decode(record->get_fields(), keeps_result);
  if (block) block->layout = record->block_layout;
  return block;
}

std::vector<DecodeResult> decode_records(const std::vector<DecodeTask>& tasks, int thread_count) {
  fetch_pages(tasks);
  std::vector<DecodeResult> results(tasks.size());
  call_without_gil([&] {
    const ThreadLimit limit(thread_count);
    run_parallel(tasks.size(), [&](Index index) {
      results[index] = call_for_block(*std::get<PythonRecord*>(tasks[index]), [&] { return run_task(tasks[index]); });
    });
  });
  return results;
}

Box make_global_box(const Indices& start, const Extent& extent) {
  const Extent first = pad_to_extent(start, 0);
  Box box;
  for (int axis = 0; axis < 3; ++axis) box[axis] = {first[axis], first[axis] + extent[axis]};
  return box;
}

// Returns the tile groups of the field `field_index` that overlap a box, or nullopt if the field is not tiled.
std::optional<Indices> find_tile_groups(PythonRecord& record, Index field_index, const Indices& start,
                                        const Indices& shape) {
  const RecordFields& fields = *call_for_block(record, [&] { return &record.get_fields(); });
  const StoredField* field = fields.find_field(field_index);
  if (!field || !field->is_tiled()) return std::nullopt;
  const Axes axes = record.block_layout.get_axes();
  const Box block_points{axes[0].block, axes[1].block, axes[2].block};
  const Box overlap = intersect_boxes(make_global_box(start, pad_to_extent(shape, 1)), block_points);
  if (get_volume(get_extent(overlap)) == 0) return Indices{};
  return fields.grid->list_overlapping(get_relative_box(overlap, block_points));
}

bool needs_block_history(PythonRecord& record) {
  return call_for_block(record, [&] { return record.get_fields().needs_block_history(); });
}

bool is_tiled(PythonRecord& record) { return std::ranges::any_of(record.get_fields().fields, &StoredField::is_tiled); }

// Returns the value of all inliers of `part`, if its header gives them one.
std::optional<double> get_constant(const FieldPart& part) {
  if (!part.field) return std::nullopt;
  const Range range = part.field->metadata.header.range;
  return range.low == range.high ? std::optional(range.low) : std::nullopt;
}

std::vector<Indices> get_tile_group_boundaries(const Indices& shape) {
  if (std::ranges::any_of(shape, [](Index length) { return length < 1; }))
    throw_invalid_argument("the shape " + format_indices(shape) + " has no points");
  const TileGrid grid(pad_to_extent(shape, 1));
  std::vector<Indices> boundaries;
  for (int axis = 3 - shape.size(); axis < 3; ++axis) {
    boundaries.emplace_back();
    for (Index position = 0; position <= grid.get_count(axis); ++position)
      boundaries.back().push_back(grid.get_boundary(axis, position));
  }
  return boundaries;
}

void write_values(const std::vector<FieldPart>& parts, const Indices& start, py::array values, int thread_count) {
  dispatch_float_type(to_scalar_type(values.dtype()), [&]<class T>(T) {
    const View<T> view = make_view(static_cast<T*>(values.mutable_data()), values);
    const Box box = make_global_box(start, view.extent);
    call_without_gil([&] {
      const ThreadLimit limit(thread_count);
      write_parts<T>(parts, box, view);
    });
  });
}

void add_cell_means(const FieldPart& part, const Indices& first_cell, py::array_t<double> sums,
                    py::array_t<double> weights, const MissingRule& rule, bool include_outliers) {
  if (get_shape(sums) != get_shape(weights)) throw_invalid_argument("sums and weights differ in their shapes");
  const View<double> sum_view = make_view(sums.mutable_data(), sums);
  const CellSums target{make_global_box(first_cell, sum_view.extent), sum_view,
                        make_view(weights.mutable_data(), weights)};
  call_without_gil([&] { target.add_part(part, rule, include_outliers); });
}

py::list decode_samples(const DecodedBlock& block, const PythonRecord& record) {
  py::list samples;
  if (record.block_layout.start != record.layout.start) return samples;  // Tiles are aligned to the stored start.
  for (TrainingSample& sample : call_for_block(record, [&] { return block.decode_samples(record); })) {
    const auto values = move_to_numpy(std::move(sample.values), remove_padding(block.layout, sample.count));
    samples.append(py::make_tuple(sample.field_index, remove_padding(block.layout, sample.start), values));
  }
  return samples;
}

// The result refers to the memory of the DecodedBlock `self`.
py::array get_values(const py::object& self) {
  const DecodedBlock& block = self.cast<const DecodedBlock&>();
  if (!block.fields.empty()) throw_invalid_argument("get_values requires a lossless block");
  return py::array(to_dtype(block.layout.type), block.layout.count, block.values.data.get(), self);
}

py::tuple estimate_error(const ErrorSketch& sketch, const std::vector<py::array>& tiles) {
  const auto estimate = dispatch_float_type(to_scalar_type(tiles.at(0).dtype()), [&]<class T>(T) {
    std::vector<View<const T>> views;
    for (const py::array& tile : tiles) views.push_back(make_view(static_cast<const T*>(tile.data()), tile));
    return call_without_gil([&] { return sketch.estimate_error<T>(views); });
  });
  return py::make_tuple(estimate.squared_errors, estimate.point_count, estimate.true_gradient_energy,
                        estimate.reconstructed_gradient_energy);
}

// Returns the global start and the count of each tile.
std::vector<std::pair<Indices, Indices>> get_tiles(const ErrorSketch& sketch, const Layout& layout) {
  const Axes axes = layout.get_axes();
  std::vector<std::pair<Indices, Indices>> tiles;
  for (const Box& box : sketch.tiles) {
    Extent start;
    for (int axis = 0; axis < 3; ++axis) start[axis] = axes[axis].block.begin + box[axis].begin;
    tiles.emplace_back(remove_padding(layout, start), remove_padding(layout, get_extent(box)));
  }
  return tiles;
}

}  // namespace

void bind_decoder(py::module_& module) {
  py::class_<ErrorSketch>(module, "ErrorSketch")
      .def_property_readonly("field_index", [](const ErrorSketch& sketch) { return sketch.header.field_index; })
      .def_property_readonly("range_width", [](const ErrorSketch& sketch) { return sketch.header.range.get_width(); })
      .def_readonly("downsampling_rmse", &ErrorSketch::downsampling_rmse)
      .def("get_tiles", get_tiles)
      .def("estimate_error", estimate_error);

  py::class_<DecodedBlock, std::shared_ptr<DecodedBlock>>(module, "DecodedBlock")
      .def_property_readonly("byte_count", &DecodedBlock::get_byte_count)
      .def("decode_samples", decode_samples)
      .def("get_values", get_values);
  py::class_<DecodedTileGroup, std::shared_ptr<DecodedTileGroup>>(module, "DecodedTileGroup")
      .def_property_readonly("byte_count", &DecodedTileGroup::get_byte_count);

  py::class_<BlockDecoder>(module, "BlockDecoder")
      .def(py::init())
      .def_property_readonly("byte_count", &BlockDecoder::get_byte_count);
  py::class_<TileGroupDecoder>(module, "TileGroupDecoder")
      .def(py::init<Index, Index, bool>())
      .def_property_readonly("byte_count", &TileGroupDecoder::get_byte_count);

  py::class_<FieldPart>(module, "FieldPart")
      .def(py::init<std::shared_ptr<DecodedBlock>, Index, std::shared_ptr<DecodedTileGroup>>(), "block"_a.none(false),
           "field_index"_a, "tile_group"_a)
      .def_property_readonly("has_cell_means", &FieldPart::has_cell_means)
      .def_property_readonly("constant", get_constant)
      .def("add_cell_means", add_cell_means, "first_cell"_a, "sums"_a.noconvert(), "weights"_a.noconvert(), "rule"_a,
           "include_outliers"_a);

  module.def("find_tile_groups", find_tile_groups);
  module.attr("MAX_TILE_GROUP_POINTS") = kMaxTileGroupSize;
  module.def("is_tiled", is_tiled);
  module.def("needs_block_history", needs_block_history);
  module.def("get_tile_group_boundaries", get_tile_group_boundaries);
  module.def("decode_records", decode_records);
  module.def("write_parts", write_values);
  bind_tile_group(module);
}

}  // namespace insitu
