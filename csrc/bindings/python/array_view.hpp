// A view of a NumPy array, or of a GPU array that is exported through DLPack.
#pragma once

#include <dlpack/dlpack.h>

#include "bindings/python/conversions.hpp"

namespace insitu {

inline ScalarType to_scalar_type(DLDataType dtype) {
  const int size = dtype.bits / 8;
  if (dtype.lanes == 1) {
    if (dtype.code == kDLInt) return {'i', size};
    if (dtype.code == kDLUInt) return {'u', size};
    if (dtype.code == kDLFloat) return {'f', size};
    if (dtype.code == kDLBool) return {'b', size};
  }
  throw py::type_error("the type must be float32, float64, an integer or bool");
}

// Holds a reference to the array's owner, so the memory stays valid for the lifetime of this object.
struct PythonArrayView {
  py::object owner;
  ScalarType type;
  Indices shape;
  ArrayView view;

  explicit PythonArrayView(const py::array& array)
      : owner(array),
        type(to_scalar_type(array.dtype())),
        shape(get_shape(array)),
        view{array.data(), get_strides(array)} {}

  // `capsule` holds a DLManagedTensor, and `stream` is the CUDA stream that writes it.
  PythonArrayView(const py::capsule& capsule, std::uintptr_t stream) : owner(capsule) {
    const auto* managed = static_cast<const DLManagedTensor*>(PyCapsule_GetPointer(capsule.ptr(), "dltensor"));
    if (!managed) throw py::error_already_set();
    const DLTensor& tensor = managed->dl_tensor;
    type = to_scalar_type(tensor.dtype);
    shape.assign(tensor.shape, tensor.shape + tensor.ndim);
    view = {static_cast<const char*>(tensor.data) + tensor.byte_offset,
            tensor.strides ? Indices(tensor.strides, tensor.strides + tensor.ndim) : get_contiguous_strides(shape),
            Device{tensor.device.device_id, stream}};
    // CuPy divides a negative stride by the item size as an unsigned number. This restores its sign.
    for (Index& stride : view.stride) stride = Index(std::uint64_t(stride) * type.size) / type.size;
  }

  // Throws unless the array has the type and the count of `layout`.
  void check_layout(const Layout& layout) const {
    if (type == layout.type && shape == layout.count) return;
    throw_invalid_argument(concat("the array (", type.kind, type.size, ", shape ", format_indices(shape),
                                  ") does not match its layout (", layout.type.kind, layout.type.size, ", count ",
                                  format_indices(layout.count), ")"));
  }
};

}  // namespace insitu
