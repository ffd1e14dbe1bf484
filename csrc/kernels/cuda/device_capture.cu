#include "kernels/cuda/buffer_pool.cuh"
#include "kernels/cuda/device_capture.hpp"

namespace insitu {
namespace {

constexpr int kThreadsPerBlock = 256;
constexpr int kValuesPerThread = 4;

struct StridedArray {
  const void* data;
  int axis_count;
  Index count[Layout::kMaxAxes];
  Index stride[Layout::kMaxAxes];
};

// Copies the `size` values of `source` to `target` in C order. `Offset` is an unsigned type that holds `size`.
template <class T, class Offset>
__global__ void __launch_bounds__(kThreadsPerBlock)
    gather_values(const __grid_constant__ StridedArray source, Index size, T* __restrict__ target) {
  const Index first = Index(blockIdx.x) * kThreadsPerBlock * kValuesPerThread + threadIdx.x;
  T values[kValuesPerThread];
#pragma unroll
  for (int n = 0; n < kValuesPerThread; ++n) {
    Offset remainder = std::min(first + n * kThreadsPerBlock, size - 1);
    Index offset = 0;
    for (int axis = source.axis_count - 1; axis >= 0; --axis) {
      const Offset quotient = axis > 0 ? remainder / Offset(source.count[axis]) : 0;
      offset += Index(remainder - quotient * Offset(source.count[axis])) * source.stride[axis];
      remainder = quotient;
    }
    values[n] = static_cast<const T*>(source.data)[offset];
  }
#pragma unroll
  for (int n = 0; n < kValuesPerThread; ++n) {
    if (first + n * kThreadsPerBlock < size) target[first + n * kThreadsPerBlock] = values[n];
  }
}

template <class T>
void launch_gather(const StridedArray& source, Index size, void* target, cudaStream_t stream) {
  const auto kernel = size <= UINT32_MAX ? gather_values<T, std::uint32_t> : gather_values<T, std::uint64_t>;
  const unsigned block_count = ceil_div(size, kThreadsPerBlock * kValuesPerThread);
  kernel<<<block_count, kThreadsPerBlock, 0, stream>>>(source, size, static_cast<T*>(target));
  check_cuda_status(cudaGetLastError());
}

void queue_copy(const ArrayView& array, const Indices& count, Index size, int value_size, void* target,
                cudaStream_t stream) {
  if (array.stride == get_contiguous_strides(count))
    return check_cuda_status(cudaMemcpyAsync(target, array.data, size * value_size, cudaMemcpyDefault, stream));
  StridedArray source{array.data, int(count.size()), {}, {}};
  std::ranges::copy(count, source.count);
  std::ranges::copy(array.stride, source.stride);
  const auto launch = value_size == 1   ? launch_gather<std::uint8_t>
                      : value_size == 2 ? launch_gather<std::uint16_t>
                      : value_size == 4 ? launch_gather<std::uint32_t>
                                        : launch_gather<std::uint64_t>;
  launch(source, size, target, stream);
}

struct Capture {
  ArrayView view{};
  DeviceBuffer buffer;
  cudaStream_t stream = nullptr;
  cudaEvent_t copied_event = nullptr;

  // The buffer is released only after the copy, even if nothing has read it.
  ~Capture() {
    if (stream) {
      cudaStreamSynchronize(stream);
      cudaStreamDestroy(stream);
    }
    if (copied_event) cudaEventDestroy(copied_event);
  }
};

}  // namespace

std::shared_ptr<const ArrayView> DeviceCapturer::capture(const ArrayView& array, const Indices& count, int value_size) {
  const DeviceContext context(*array.device);
  pool_ = BufferPool::get(array.device->index);
  Index size = 1;
  for (const Index length : count) size *= length;
  const auto capture = std::make_shared<Capture>();
  capture->buffer = pool_->allocate(size * value_size, MemoryKind::device);
  // The legacy default stream, which the caller may use, would wait for a blocking stream.
  check_cuda_status(cudaStreamCreateWithFlags(&capture->stream, cudaStreamNonBlocking));
  check_cuda_status(cudaEventCreateWithFlags(&capture->copied_event, cudaEventDisableTiming));
  if (size > 0) queue_copy(array, count, size, value_size, capture->buffer.get(), context.stream);
  check_cuda_status(cudaEventRecord(capture->copied_event, context.stream));
  check_cuda_status(cudaStreamWaitEvent(capture->stream, capture->copied_event));
  capture->view = {capture->buffer.get(), get_contiguous_strides(count),
                   Device{array.device->index, reinterpret_cast<std::uintptr_t>(capture->stream)}};
  return {capture, &capture->view};
}

}  // namespace insitu
