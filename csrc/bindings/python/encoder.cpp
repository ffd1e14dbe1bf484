// Bindings that downsample and encode NumPy arrays and GPU arrays.
#include <numeric>

#include "bindings/python/array_view.hpp"
#include "codec/block_encoder.hpp"
#include "codec/quality/device/device_encoder.hpp"
#include "kernels/cuda/field_source.hpp"
#include "kernels/cuda/pointer_query.hpp"
#include "kernels/downsample.hpp"

namespace insitu {
namespace {

Layout make_global_layout(const PythonArrayView& values, const Indices& scale, Filter filter) {
  const Layout layout{values.type, filter, values.shape, Indices(values.shape.size()), values.shape, scale};
  layout.validate();
  return layout;
}

Indices get_coarse_shape(const Layout& layout) {
  Indices coarse_shape;
  for (size_t axis = 0; axis < layout.shape.size(); ++axis)
    coarse_shape.push_back(ceil_div(layout.shape[axis], layout.scale[axis]));
  return coarse_shape;
}

void downsample_fields(const Layout& layout, const ArrayView& input, const ArrayView& output) {
  py::gil_scoped_release release;
  const Indices coarse_shape = get_coarse_shape(layout);
  const auto input_fields = layout.list_fields(input.stride);
  const auto output_fields = layout.list_fields(output.stride);
  dispatch_float_type(layout.type, [&]<class T>(T) {
    for (size_t field = 0; field < input_fields.size(); ++field) {
      const T* fine_data = static_cast<const T*>(input.data) + input_fields[field].offset;
      T* coarse_data = static_cast<T*>(const_cast<void*>(output.data)) + output_fields[field].offset;
      const auto fine = layout.make_field_view(fine_data, layout.shape, input.stride);
      const auto coarse = layout.make_field_view(coarse_data, coarse_shape, output.stride);
      if (input.device) {
        downsample_on_device(fine, layout.get_axes(), layout.filter, coarse, *input.device);
      } else {
        downsample(fine, layout.get_axes(), layout.filter, coarse);
      }
    }
  });
}

// The result has the memory order of `array`, like NumPy's order "K".
py::array downsample_array(const py::array& array, const Indices& scale, Filter filter) {
  const PythonArrayView values(array);
  const Layout layout = make_global_layout(values, scale, filter);
  const Indices coarse_shape = get_coarse_shape(layout);
  Indices axes_fastest_first(coarse_shape.size());
  std::iota(axes_fastest_first.rbegin(), axes_fastest_first.rend(), 0);
  std::ranges::stable_sort(axes_fastest_first, {}, [&](Index axis) { return std::abs(values.view.stride[axis]); });
  Indices strides(coarse_shape.size());
  Indices byte_strides(coarse_shape.size());
  Index stride = 1;
  for (const Index axis : axes_fastest_first) {
    strides[axis] = stride;
    byte_strides[axis] = stride * values.type.size;
    stride *= coarse_shape[axis];
  }
  py::array result(array.dtype(), coarse_shape, byte_strides);
  downsample_fields(layout, values.view, {result.mutable_data(), strides});
  return result;
}

void downsample_into(const PythonArrayView& values, const Indices& scale, Filter filter,
                     const PythonArrayView& output) {
  const Layout layout = make_global_layout(values, scale, filter);
  const Indices coarse_shape = get_coarse_shape(layout);
  const bool is_same_memory_kind = output.view.device.has_value() == values.view.device.has_value();
  if (output.type != layout.type || output.shape != coarse_shape || !is_same_memory_kind)
    throw_invalid_argument("the output must have the input's type and device, and the shape " +
                           format_indices(coarse_shape));
  downsample_fields(layout, values.view, output.view);
}

// Returns the array that `owner` describes in its __cuda_array_interface__. Empty `byte_strides` mean C order.
PythonArrayView wrap_cuda_pointer(const py::object& owner, std::uintptr_t address, const py::dtype& dtype,
                                  const Indices& shape, const Indices& byte_strides, std::uintptr_t stream) {
  const void* pointer = reinterpret_cast<const void*>(address);
  PythonArrayView array(py::array(dtype, shape, byte_strides, pointer, owner));  // NumPy does not read the memory.
  array.view.device = find_device(pointer, stream);
  // The CPU reads pinned or managed memory directly, after the stream's queued work has finished.
  const auto synchronize_stream = find_driver_function<int(std::uintptr_t)>("cuStreamSynchronize");
  if (!array.view.device && synchronize_stream && synchronize_stream(stream))
    throw std::runtime_error("CUDA failed to synchronise the array's stream");
  return array;
}

BlockEncoder make_encoder(const Layout& layout, bool exact, double fill_value) {
  return BlockEncoder(layout, CodecConfig{.exact = exact, .missing_rule = fill_value});
}

py::array encode_block(BlockEncoder& encoder, const PythonArrayView& block, Index step,
                       std::optional<double> max_error) {
  block.check_layout(encoder.get_layout());
  return move_to_numpy(call_without_gil([&] { return encoder.encode(block.view, step, select_mode(max_error)); }));
}

}  // namespace

void bind_encoder(py::module_& module) {
  module.attr("BUILT_WITH_CUDA") = is_built_with_cuda();
  py::class_<PythonArrayView>(module, "ArrayView")
      .def(py::init<const py::array&>())
      .def(py::init<const py::capsule&, std::uintptr_t>())
      .def_static("wrap_cuda_pointer", wrap_cuda_pointer)
      .def_property_readonly("dtype", [](const PythonArrayView& array) { return to_dtype(array.type); })
      .def_property_readonly("shape", [](const PythonArrayView& array) { return py::tuple(py::cast(array.shape)); });
  py::enum_<device::LoopOrder>(module, "LoopOrder")
      .value("forward", device::LoopOrder::forward)
      .value("reversed", device::LoopOrder::reversed)
      .value("shuffled", device::LoopOrder::shuffled);
  module.def("emulate_device", device::emulate_device, "order"_a);
  module.def("get_device_counters", [] {
    const device::Counters& counters = device::get_counters();
    return std::map<std::string, Index>{
        {"fields", counters.field_count}, {"rounds", counters.round_count}, {"fallbacks", counters.fallback_count}};
  });
  module.def("downsample", downsample_array);
  module.def("downsample_into", downsample_into);

  py::class_<BlockEncoder>(module, "BlockEncoder")
      .def(py::init(&make_encoder), "layout"_a, "exact"_a, "fill_value"_a)
      .def("encode", encode_block);
}

}  // namespace insitu
