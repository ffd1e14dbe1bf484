// The extension module `_core`, and the bindings of the geometry that writing and reading share.
#include "bindings/python/conversions.hpp"
#include "codec/sampling/tile_sampling.hpp"
#include "core/simd.hpp"
#include "format/attributes.hpp"
#include "format/record.hpp"
#include "kernels/separable_filter.hpp"

namespace insitu {
namespace {

// `source_indices` and `weights` have one row for each output point on `axis`, and one column for each tap.
ContiguousArray<float> apply_taps_on_axis(const ContiguousArray<float>& values, int axis,
                                          const ContiguousArray<Index>& source_indices,
                                          const ContiguousArray<float>& weights) {
  Indices shape = get_shape(values);
  const Index input_length = shape.at(axis);
  if (source_indices.ndim() != 2 || get_shape(source_indices) != get_shape(weights)) {
    throw_invalid_argument("the taps' indices " + format_indices(get_shape(source_indices)) + " and weights " +
                           format_indices(get_shape(weights)) + " must have the same two-dimensional shape");
  }
  for (const Index index : std::span(source_indices.data(), source_indices.size())) {
    if (index < 0 || index >= input_length)
      throw_invalid_argument(concat("the tap index ", index, " is outside an axis of length ", input_length));
  }
  Extent extent{1, input_length, 1};
  for (int other_axis = 0; other_axis < int(shape.size()); ++other_axis) {
    if (other_axis != axis) extent[other_axis < axis ? 0 : 2] *= shape[other_axis];
  }
  shape[axis] = source_indices.shape(0);
  const Index tap_count = source_indices.shape(1);
  ContiguousArray<float> result(shape);
  float* output = result.mutable_data();
  call_without_gil([&] {
    apply_taps(values.data(), extent, source_indices.data(), weights.data(), shape[axis], tap_count, output);
  });
  return result;
}

std::pair<Index, Index> get_filter_support(Index cell_width, Filter filter) {
  const Span support = Axis{cell_width, cell_width}.get_support(0, filter);
  return {support.begin, support.end};
}

// Lists the fields of the box at `start`, in C order. The entries for spatial axes are ignored.
Indices get_field_indices(Layout layout, const Indices& start, const Indices& count) {
  if (start.size() != layout.shape.size() || count.size() != layout.shape.size()) {
    throw_invalid_argument("start " + format_indices(start) + " and count " + format_indices(count) +
                           " need one entry for each axis of the shape " + format_indices(layout.shape));
  }
  layout.start = start;
  layout.count = count;
  Indices field_indices;
  for (const Layout::FieldLocation field : layout.list_fields(Indices(count.size())))
    field_indices.push_back(field.index);
  return field_indices;
}

// A lone surrogate becomes invalid UTF-8, which the core rejects.
bool is_valid_python_attribute_name(const py::str& name) {
  return is_valid_attribute_name(py::bytes(name.attr("encode")("utf-8", "surrogatepass")));
}

template <Indices Layout::* member>
py::tuple get_tuple(const Layout& layout) {
  return py::tuple(py::cast(layout.*member));
}

void bind_layout(py::module_& module) {
  py::class_<Layout>(module, "Layout")
      .def("select_block", &Layout::make_block_layout)
      .def("get_field_indices", get_field_indices)
      .def_readonly("filter", &Layout::filter)
      .def_readonly("periodic_mask", &Layout::periodic)
      .def_property_readonly("dtype", [](const Layout& layout) { return to_dtype(layout.type); })
      .def_property_readonly("shape", get_tuple<&Layout::shape>)
      .def_property_readonly("start", get_tuple<&Layout::start>)
      .def_property_readonly("count", get_tuple<&Layout::count>)
      .def_property_readonly("scale", get_tuple<&Layout::scale>)
      .def_property_readonly("is_downsampled", &Layout::is_reduced)
      .def_property_readonly("spatial_axes", &Layout::get_spatial_axes)
      .def_property_readonly(
          "sketched_fraction",
          [](const Layout& layout) { return make_sketch_tiling(layout.get_axes()).get_sketched_fraction(); })
      .def_property_readonly("sample_tile_cells", [](const Layout& layout) {
        return remove_padding(layout, make_sample_tiling(layout.get_axes()).cells_per_tile);
      });
}

}  // namespace

PYBIND11_MODULE(_core, module) {
  module.attr("FORMAT_VERSION") = kFormatVersion;
  module.attr("KEYFRAME_INTERVAL") = kKeyframeInterval;
  module.attr("DEFAULT_SCALE") = Layout::kDefaultScale;
  module.attr("MAX_SCALE") = Layout::kMaxScale;
  module.attr("MIN_SPATIAL_AXIS_LENGTH") = Layout::kMinSpatialLength;

  py::enum_<Filter>(module, "Filter").value("mean", Filter::mean).value("trilinear", Filter::trilinear);
  module.def("get_supported_isas", list_instruction_sets);
  module.def("select_isa", set_instruction_set);
  module.def("apply_taps", apply_taps_on_axis);
  module.def("get_filter_support", get_filter_support);
  module.def("is_far_from_range",
             [](double value, double low, double high) { return Range{low, high}.is_far_from(value); });
  module.def("check_scale", check_scale);
  module.def("is_valid_attribute_name", is_valid_python_attribute_name);

  bind_layout(module);
  bind_missing_values(module);
  bind_encoder(module);
  bind_writer(module);
  bind_record(module);
  bind_index(module);
  bind_decoder(module);
  bind_upsampler(module);
}

}  // namespace insitu
