// Launches a function for each index of a grid.
#pragma once

#include "kernels/cuda/device_context.cuh"

namespace insitu {

constexpr int kThreadsPerBlock = 256;
constexpr Index kMaxThreadBlocks = 1 << 13;

using AtomicWord = unsigned long long;  // The 64-bit type that CUDA's atomic functions accept.

inline int get_thread_block_count(Index item_count) {
  return std::clamp<Index>(ceil_div(item_count, kThreadsPerBlock), 1, kMaxThreadBlocks);
}

// Calls visit(i, j, k) for this thread's indices of `extent`, in a grid-stride loop.
template <class Visit>
__device__ __forceinline__ void for_each_thread_index(const Extent& extent, Visit visit) {
  const Index thread_count = Index(gridDim.x) * kThreadsPerBlock;
  const Index thread_index = Index(blockIdx.x) * kThreadsPerBlock + threadIdx.x;
  for (Index offset = thread_index; offset < get_volume(extent); offset += thread_count) {
    const Index row = offset / extent[2];
    const Index i = row / extent[1];
    visit(i, row - i * extent[1], offset - row * extent[2]);
  }
}

template <class Visit>
__global__ void __launch_bounds__(kThreadsPerBlock) visit_indices(Extent extent, Visit visit) {
  for_each_thread_index(extent, visit);
}

// Queues visit(i, j, k) for each index of `extent`.
template <class Visit>
void launch_for_each(const DeviceContext& context, const Extent& extent, Visit visit) {
  visit_indices<<<get_thread_block_count(get_volume(extent)), kThreadsPerBlock, 0, context.stream>>>(extent, visit);
  check_cuda_status(cudaGetLastError());
}

}  // namespace insitu
