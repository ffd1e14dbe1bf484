// Replaces cuda_backend.cu in a build without CUDA.
#include "codec/quality/device/backend.hpp"

namespace insitu::device {

std::unique_ptr<Backend> make_cuda_backend(Device) { throw_cuda_unavailable(); }

}  // namespace insitu::device
