// Owned buffers in GPU memory or pinned host memory, for code that does not include CUDA's headers.
#pragma once

#include <memory>
#include <stdexcept>

#include "core/layout.hpp"

namespace insitu {

// Kernels can access both kinds.
enum class MemoryKind { device, pinned };

using DeviceBuffer = std::shared_ptr<std::byte>;

// There is not enough memory of a MemoryKind. The GPU remains usable.
struct DeviceMemoryError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

[[noreturn]] inline void throw_cuda_unavailable() {
  throw_invalid_argument(
      "the array is on a GPU, but insitu-sr was built without CUDA: install it again with nvcc on PATH, or copy the "
      "array to the host");
}

}  // namespace insitu
