// Binds a decoded tile group before upsampling, for a reader on a GPU and for the denoising generator.
#include "bindings/python/record.hpp"
#include "codec/reading/field_part.hpp"

namespace insitu {
namespace {

// A part that is in the quality mode, or constant.
struct TileGroup : FieldPart {
  const QualityTile* find_tile() const { return tile_group && tile_group->tile ? &*tile_group->tile : nullptr; }
  const QualityTile& get_tile() const {
    if (!find_tile()) throw_invalid_argument("the block is constant, so it has no coded tile group");
    return *find_tile();
  }
  const FieldHeader& get_header() const { return field->metadata.header; }
  Indices get_shape() const { return remove_padding(block->layout, get_extent(points)); }
};

std::optional<TileGroup> make_tile_group(const FieldPart& part) {
  if (!part.field || part.field->mode == FieldMode::lossless) return std::nullopt;
  if (part.field->mode != FieldMode::quality && part.field->metadata.header.range.has_width()) return std::nullopt;
  return TileGroup{part};
}

Indices get_start(const TileGroup& group) {
  return remove_padding(group.block->layout, {group.points[0].begin, group.points[1].begin, group.points[2].begin});
}

// The result refers to the memory of the TileGroup `self`.
std::optional<py::array_t<float>> get_means(const py::object& self) {
  const TileGroup& group = self.cast<const TileGroup&>();
  if (!group.find_tile()) return std::nullopt;
  const DecodedTile& tile = group.get_tile().tile;
  if (tile.means.empty()) {
    const Indices shape = group.get_shape();
    return move_to_numpy(std::vector<float>(get_volume(tile.extent)), shape);
  }
  const Indices shape = remove_padding(group.block->layout, get_cell_counts(tile.extent, tile.cell_edges));
  py::array_t<float> means(shape, tile.means.data(), self);
  means.attr("setflags")("write"_a = false);
  return means;
}

Indices get_cell_edges(const TileGroup& group) {
  const bool has_means = group.find_tile() && !group.get_tile().tile.means.empty();
  return remove_padding(group.block->layout, has_means ? group.get_tile().tile.cell_edges : Extent{1, 1, 1});
}

std::optional<py::array_t<float>> read_corrections(const TileGroup& group) {
  if (!group.find_tile() || group.get_tile().tile.corrections.empty()) return std::nullopt;
  const DecodedTile& tile = group.get_tile().tile;
  std::vector<float> corrections(get_volume(tile.extent));
  for (size_t index = 0; index < corrections.size(); ++index)
    corrections[index] = float(tile.corrections[index]) * tile.output.correction_step;
  return move_to_numpy(std::move(corrections), group.get_shape());
}

// Returns an array of T with the shape of `group`, after write(view) has filled it.
template <class T, class Write>
py::array_t<T> make_array(const TileGroup& group, Write write) {
  py::array_t<T> array(group.get_shape());
  const View<T> view = View<T>::make_contiguous(array.mutable_data(), get_extent(group.points));
  call_without_gil([&] { write(view); });
  return array;
}

py::array read_values(const TileGroup& group) {
  return dispatch_float_type(group.block->layout.type, [&]<class T>(T) -> py::array {
    return make_array<T>(group, [&](View<T> values) { group.write_values(group.points, {}, values); });
  });
}

std::optional<py::array_t<float>> read_innovation(const TileGroup& group) {
  if (!group.find_tile() || group.get_tile().innovation.empty()) return std::nullopt;
  return make_array<float>(group, [&](View<float> values) { group.get_tile().write_innovation(values); });
}

py::object read_exact_values(const TileGroup& group) {
  if (!group.get_masked_values().mask && group.field->metadata.constant_regions.empty()) return py::none();
  const Index point_count = get_volume(get_extent(group.points));
  const auto is_coded = make_array<double>(group, [&](View<double> flags) {
    std::fill_n(flags.data, point_count, 1);
    group.clear_exact_points(group.points, flags);
  });
  return dispatch_float_type(group.block->layout.type, [&]<class T>(T) -> py::object {
    const auto values = make_array<T>(group, [&](View<T> view) {
      std::fill_n(view.data, point_count, 0);
      group.write_exact_values(group.points, view);
    });
    return py::make_tuple(is_coded.attr("__eq__")(0), values);
  });
}

std::pair<double, double> get_value_range(const TileGroup& group) {
  return {group.get_header().range.low, group.get_header().range.high};
}

std::pair<float, float> get_clip_range(const TileGroup& group) {
  return {group.get_tile().tile.output.map.low, group.get_tile().tile.output.map.high};
}

float get_sum_correction(const TileGroup& group) {
  const OutputMap& map = group.get_tile().tile.output.map;
  return map.sum_correction < 0 ? -map.get_fraction() : map.get_fraction();
}

double get_quantiser_step(const TileGroup& group) {
  return group.find_tile() ? group.get_tile().get_quantiser_step() : 0;
}

bool uses_dct(const TileGroup& group) { return group.get_tile().header.transform != TransformKind::wavelet; }

}  // namespace

void bind_tile_group(py::module_& module) {
  py::class_<TileGroup>(module, "TileGroup")
      .def_static("from_part", make_tile_group)
      .def_property_readonly("start", get_start)
      .def_property_readonly("shape", &TileGroup::get_shape)
      .def_property_readonly("cell_edges", [](const TileGroup& group) { return get_cell_edges(group); })
      .def_property_readonly("means", get_means)
      .def_property_readonly("corrections", read_corrections)
      .def_property_readonly("clip_range", get_clip_range)
      .def_property_readonly("sum_correction", get_sum_correction)
      .def_property_readonly("offset", [](const TileGroup& group) { return group.get_tile().normalization.offset; })
      .def_property_readonly("unit", [](const TileGroup& group) { return group.get_tile().normalization.unit; })
      .def_property_readonly("value_range", get_value_range)
      .def_property_readonly("fill_value", [](const TileGroup& group) { return group.get_header().fill_value; })
      .def_property_readonly("quantiser_step", get_quantiser_step)
      .def_property_readonly("reduction", [](const TileGroup& group) { return group.get_tile().header.reduction; })
      .def_property_readonly("uses_dct", uses_dct)
      .def("read_values", read_values)
      .def_property_readonly("innovation", read_innovation)
      .def("read_exact_values", read_exact_values);
}

}  // namespace insitu
