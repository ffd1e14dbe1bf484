// Distinguishes GPU pointers from host pointers, for bindings that receive only an address. It calls the CUDA driver
// API, and only if the process has already loaded the driver, so it also works in a build without CUDA.
#pragma once

#ifdef __linux__
#include <dlfcn.h>
#include <link.h>
#endif

#include "kernels/cuda/field_source.hpp"

namespace insitu {

// Returns the driver API function `name`, or null if the driver is not loaded.
template <class Function>
Function* find_driver_function([[maybe_unused]] const char* name) {
#ifdef __linux__
  const auto is_driver = [](dl_phdr_info* info, size_t, void*) {
    return int(std::strstr(info->dlpi_name, "/libcuda.so") != nullptr);
  };
  if (dl_iterate_phdr(is_driver, nullptr)) {
    static void* const driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    return reinterpret_cast<Function*>(dlsym(driver, name));
  }
#endif
  return nullptr;
}

// Returns the GPU that owns `pointer`, paired with `stream`, or nullopt for host memory.
// A build without CUDA treats managed memory as host memory.
inline std::optional<Device> find_device(const void* pointer, std::uintptr_t stream) {
  constexpr int kMemoryTypeAttribute = 2;     // CU_POINTER_ATTRIBUTE_MEMORY_TYPE
  constexpr int kIsManagedAttribute = 8;      // CU_POINTER_ATTRIBUTE_IS_MANAGED
  constexpr int kDeviceOrdinalAttribute = 9;  // CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
  constexpr int kDeviceMemoryType = 2;        // CU_MEMORYTYPE_DEVICE
  const auto query_pointer = find_driver_function<int(void*, int, const void*)>("cuPointerGetAttribute");
  const auto get_attribute = [&](int attribute) {
    int value = 0;
    return query_pointer && query_pointer(&value, attribute, pointer) == 0 ? value : 0;
  };
  if (get_attribute(kMemoryTypeAttribute) != kDeviceMemoryType) return std::nullopt;
  if (!is_built_with_cuda() && get_attribute(kIsManagedAttribute)) return std::nullopt;
  return Device{get_attribute(kDeviceOrdinalAttribute), stream};
}

// Copies `size` bytes to the host from `device_pointer`, for which find_device has returned a device.
inline Bytes download_bytes(const void* device_pointer, size_t size) {
  Bytes bytes(size);
  const auto copy_bytes = find_driver_function<int(void*, const void*, size_t)>("cuMemcpyDtoH_v2");
  if (const int status = copy_bytes(bytes.data(), device_pointer, size)) {
    throw std::runtime_error(concat("CUDA failed to copy a block to the host: cuMemcpyDtoH returned ", status));
  }
  return bytes;
}

}  // namespace insitu
