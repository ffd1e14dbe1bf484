// Device selection, scratch memory, and transfers that are ordered on the caller's stream.
#pragma once

#include <cuda_runtime.h>

#include <map>
#include <span>
#include <stdexcept>
#include <utility>

#include "core/layout.hpp"

namespace insitu {

inline void check_cuda_status(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(std::string("CUDA failed: ") + cudaGetErrorString(status));
}

// Makes a device current for the lifetime of this object. Scratch buffers are cached for each thread and device, and
// the next context reuses them, so synchronise the stream before this one ends if it has allocated any.
class DeviceContext {
 public:
  explicit DeviceContext(Device device)
      : stream(reinterpret_cast<cudaStream_t>(device.stream)), device_index_(device.index) {
    check_cuda_status(cudaGetDevice(&previous_device_index_));
    if (previous_device_index_ != device_index_) check_cuda_status(cudaSetDevice(device_index_));
  }
  ~DeviceContext() {
    if (previous_device_index_ != device_index_) cudaSetDevice(previous_device_index_);
  }
  DeviceContext(const DeviceContext&) = delete;

  const cudaStream_t stream;

  // Returns uninitialised scratch memory for `count` values.
  template <class T>
  T* allocate_scratch(size_t count) {
    Buffer& buffer = get_buffers(device_index_)[used_buffer_count_++];
    if (buffer.size < count * sizeof(T)) {
      check_cuda_status(cudaFree(std::exchange(buffer.data, nullptr)));
      buffer.size = 0;
      check_cuda_status(cudaMalloc(&buffer.data, count * sizeof(T)));
      buffer.size = count * sizeof(T);
    }
    return static_cast<T*>(buffer.data);
  }

  template <class T>
  T* allocate_zeros(size_t count) {
    T* data = allocate_scratch<T>(count);
    check_cuda_status(cudaMemsetAsync(data, 0, count * sizeof(T), stream));
    return data;
  }

  // Copies `values` to scratch memory.
  template <class T>
  const T* upload_values(std::span<const T> values) {
    T* data = allocate_scratch<T>(values.size());
    check_cuda_status(cudaMemcpyAsync(data, values.data(), values.size_bytes(), cudaMemcpyHostToDevice, stream));
    return data;
  }

  // Copies `count` values from `data` to `out`, and synchronises the stream.
  template <class T>
  void download_values(const T* data, size_t count, std::vector<T>& out) {
    out.resize(count);
    check_cuda_status(cudaMemcpyAsync(out.data(), data, count * sizeof(T), cudaMemcpyDeviceToHost, stream));
    check_cuda_status(cudaStreamSynchronize(stream));
  }

 private:
  struct Buffer {
    void* data = nullptr;
    size_t size = 0;

    ~Buffer() { cudaFree(data); }
  };

  static std::map<int, Buffer>& get_buffers(int device_index) {
    thread_local std::map<int, std::map<int, Buffer>> buffers_by_device;
    return buffers_by_device[device_index];
  }

  int device_index_;
  int previous_device_index_ = 0;
  int used_buffer_count_ = 0;
};

}  // namespace insitu
