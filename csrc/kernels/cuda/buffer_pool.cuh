// Reuses large buffers from step to step, since allocating and freeing them synchronises the GPU.
#pragma once

#include <mutex>

#include "kernels/cuda/device_context.cuh"
#include "kernels/cuda/device_memory.hpp"

namespace insitu {

// Each buffer keeps its pool alive, so the memory is freed once the last writer that uses the GPU is gone.
class BufferPool : public std::enable_shared_from_this<BufferPool> {
 public:
  // Returns the pool of the GPU `device_index`.
  static std::shared_ptr<BufferPool> get(int device_index) {
    static std::mutex mutex;
    static std::map<int, std::weak_ptr<BufferPool>> pools;
    const std::scoped_lock lock(mutex);
    std::shared_ptr<BufferPool> pool = pools[device_index].lock();
    if (!pool) pools[device_index] = pool = std::make_shared<BufferPool>();
    return pool;
  }

  ~BufferPool() { free_unused_buffers(); }

  // Returns `size` uninitialised bytes, which no queued work may use when they are released. The pool's GPU must be
  // current. Throws DeviceMemoryError.
  DeviceBuffer allocate(size_t size, MemoryKind kind) {
    Key key{kind, std::max<size_t>(size, 1)};
    void* data = take_unused_buffer(key);
    if (!data) {
      const cudaError_t status =
          kind == MemoryKind::device ? cudaMalloc(&data, key.second) : cudaMallocHost(&data, key.second);
      if (status == cudaErrorMemoryAllocation) {
        cudaGetLastError();  // Clears the error.
        free_unused_buffers();
        throw DeviceMemoryError(concat("CUDA failed to allocate ", size, " bytes"));
      }
      check_cuda_status(status);
    }
    return DeviceBuffer(static_cast<std::byte*>(data), [pool = shared_from_this(), key](std::byte* released) {
      const std::scoped_lock lock(pool->mutex_);
      pool->unused_buffers_.emplace(key, released);
    });
  }

  void free_unused_buffers() {
    const std::scoped_lock lock(mutex_);
    for (const auto& [key, data] : unused_buffers_) (key.first == MemoryKind::device ? cudaFree : cudaFreeHost)(data);
    unused_buffers_.clear();
  }

 private:
  using Key = std::pair<MemoryKind, size_t>;

  // Returns a buffer of at most 1.5 times the size in `key` and sets `key` to its size, or returns null.
  void* take_unused_buffer(Key& key) {
    const std::scoped_lock lock(mutex_);
    const auto entry = unused_buffers_.lower_bound(key);
    if (entry == unused_buffers_.end() || entry->first > Key{key.first, key.second + key.second / 2}) return nullptr;
    key = entry->first;
    return unused_buffers_.extract(entry).mapped();
  }

  std::mutex mutex_;
  std::multimap<Key, void*> unused_buffers_;
};

}  // namespace insitu
