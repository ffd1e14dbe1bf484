// Conversions between Python objects and core types. The Python binding only converts arguments and releases the GIL.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "core/layout.hpp"

namespace insitu {

namespace py = pybind11;
using namespace pybind11::literals;

template <class T>
using ContiguousArray = py::array_t<T, py::array::c_style>;

inline ScalarType to_scalar_type(const py::dtype& dtype) { return {dtype.kind(), int(dtype.itemsize())}; }
inline py::dtype to_dtype(ScalarType type) { return py::dtype(type.kind + std::to_string(type.size)); }
inline Indices get_shape(const py::array& array) { return {array.shape(), array.shape() + array.ndim()}; }

// Returns the strides of `array` in elements.
inline Indices get_strides(const py::array& array) {
  Indices strides;
  for (py::ssize_t axis = 0; axis < array.ndim(); ++axis) strides.push_back(array.strides(axis) / array.itemsize());
  return strides;
}

inline ByteSpan view_buffer(const py::buffer_info& buffer) {
  return {static_cast<const std::uint8_t*>(buffer.ptr), size_t(buffer.size * buffer.itemsize)};
}

// Decodes `message`, which may hold paths or truncated characters, and replaces invalid UTF-8.
inline py::object decode_message(const std::string& message) {
  return py::bytes(message).attr("decode")("utf-8", "replace");
}

// Transfers the ownership of `values` to a NumPy array, without a copy.
template <class T>
py::array_t<T> move_to_numpy(std::vector<T> values, const Indices& shape) {
  auto* storage = new std::vector<T>(std::move(values));
  const py::capsule owner(storage, [](void* pointer) { delete static_cast<std::vector<T>*>(pointer); });
  return py::array_t<T>(shape, storage->data(), owner);
}

inline py::array_t<std::uint8_t> move_to_numpy(Bytes bytes) {
  const Index byte_count = bytes.size();
  return move_to_numpy(std::move(bytes), {byte_count});
}

// Expands the values of a field's spatial axes to three axes, with `padding` on the leading ones.
inline Extent pad_to_extent(const Indices& values, Index padding) {
  if (values.size() > 3) throw_invalid_argument(concat("a field has at most three axes, not ", values.size()));
  Extent extent{padding, padding, padding};
  std::ranges::copy_backward(values, extent.end());
  return extent;
}

// The inverse of `pad_to_extent`: returns the entries of `extent` for the spatial axes of `layout`.
inline Indices remove_padding(const Layout& layout, const Extent& extent) {
  return {extent.end() - layout.get_spatial_axes().size(), extent.end()};
}

// Returns a view of the field `array`, whose first element is at `data`.
template <class T>
View<T> make_view(T* data, const py::array& array) {
  if (to_scalar_type(array.dtype()) != ScalarType{'f', sizeof(T)})
    throw_invalid_argument(
        concat("the array must be float", 8 * sizeof(T), ", not ", std::string(py::str(array.dtype()))));
  return {data, pad_to_extent(get_shape(array), 1), pad_to_extent(get_strides(array), 0)};
}

template <class Function>
auto call_without_gil(Function function) {
  py::gil_scoped_release release;
  return function();
}

// Each is defined in the source file of the same name.
void bind_missing_values(py::module_& module);
void bind_encoder(py::module_& module);
void bind_writer(py::module_& module);
void bind_record(py::module_& module);
void bind_index(py::module_& module);
void bind_decoder(py::module_& module);
void bind_upsampler(py::module_& module);

}  // namespace insitu
