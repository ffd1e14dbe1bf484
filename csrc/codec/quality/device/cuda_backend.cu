// Runs the device encoder's kernels on a GPU, with one thread block as the executor of a tile group.
#include "codec/quality/device/backend.hpp"
#include "codec/quality/device/field_kernels.hpp"
#include "kernels/cuda/buffer_pool.cuh"

namespace insitu::device {
namespace {

static_assert(kThreadCount == kWarpSize * kWarpSize);

__shared__ double warp_totals[kErrorSumCount][kWarpSize];

struct BlockExecutor {
  template <class Visit>
  __device__ __forceinline__ void for_each(int count, Visit visit) const {
    __syncthreads();
    for (int index = threadIdx.x; index < count; index += kThreadCount) visit(index);
    __syncthreads();
  }

  // Every thread gets the same result, since `combine` is commutative.
  template <class GetTerms, class Combine>
  __device__ __forceinline__ auto reduce(int count, GetTerms get_terms, Combine combine) const {
    constexpr int kTermCount = std::tuple_size_v<decltype(get_terms(0))>;
    static_assert(kTermCount <= kErrorSumCount);
    std::array<double, kTermCount> totals{};
    for_each(count, [&](int index) {
      const auto terms = get_terms(index);
#pragma unroll
      for (int n = 0; n < kTermCount; ++n) totals[n] = combine(totals[n], terms[n]);
    });
    const auto reduce_warp = [&](double value) {
      for (int distance = kWarpSize / 2; distance > 0; distance /= 2)
        value = combine(value, __shfl_xor_sync(~0u, value, distance));
      return value;
    };
    const int lane = threadIdx.x % kWarpSize;
#pragma unroll
    for (int n = 0; n < kTermCount; ++n) {
      const double warp_total = reduce_warp(totals[n]);
      if (lane == 0) warp_totals[n][threadIdx.x / kWarpSize] = warp_total;
    }
    __syncthreads();
#pragma unroll
    for (int n = 0; n < kTermCount; ++n) totals[n] = reduce_warp(warp_totals[n][lane]);
    return totals;
  }

  static __device__ __forceinline__ Counter fetch_add(Counter* counter, Counter increment) {
    return atomicAdd(counter, increment);
  }
};

__global__ void __launch_bounds__(kThreadCount) encode_tile_groups(const __grid_constant__ FieldJob job) {
  encode_tiles(BlockExecutor(), job, blockIdx.x, gridDim.x);
}

__global__ void __launch_bounds__(kThreadCount) update_rate_search(const __grid_constant__ FieldJob job) {
  update_search(BlockExecutor(), job);
}

class CudaBackend final : public Backend {
 public:
  explicit CudaBackend(Device device) : context_(device), pool_(BufferPool::get(device.index)) {
    check_cuda_status(cudaDeviceGetAttribute(&multiprocessor_count_, cudaDevAttrMultiProcessorCount, device.index));
  }

  // The solver and the host encoder need the memory that a failed step has released.
  ~CudaBackend() override {
    if (lacks_memory_) pool_->free_unused_buffers();
  }

  int get_executor_count() const override { return multiprocessor_count_; }

  DeviceBuffer allocate(size_t size, MemoryKind kind) override try {
    return pool_->allocate(size, kind);
  } catch (const DeviceMemoryError&) {
    synchronize();  // The caller releases its other buffers, to which copies may be queued.
    lacks_memory_ = true;
    throw;
  }

  void copy(void* target, const void* source, size_t size) override {
    check_cuda_status(cudaMemcpyAsync(target, source, size, cudaMemcpyDefault, context_.stream));
  }

  void queue_round(const FieldJob& job, int executor_count) override {
    encode_tile_groups<<<executor_count, kThreadCount, 0, context_.stream>>>(job);
    check_cuda_status(cudaGetLastError());
    update_rate_search<<<1, kThreadCount, 0, context_.stream>>>(job);
    check_cuda_status(cudaGetLastError());
  }

  void synchronize() override { check_cuda_status(cudaStreamSynchronize(context_.stream)); }

 private:
  const DeviceContext context_;
  const std::shared_ptr<BufferPool> pool_;
  int multiprocessor_count_ = 0;
  bool lacks_memory_ = false;
};

}  // namespace

std::unique_ptr<Backend> make_cuda_backend(Device device) { return std::make_unique<CudaBackend>(device); }

}  // namespace insitu::device
