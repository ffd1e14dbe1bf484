// The memory and the queue on which the device encoder's kernels run: a CUDA stream, or the host for tests.
#pragma once

#include <memory>
#include <optional>

#include "codec/quality/device/field_job.hpp"
#include "kernels/cuda/device_memory.hpp"

namespace insitu::device {

class Backend {
 public:
  virtual ~Backend() = default;

  // The number of tile groups that it can code at once.
  virtual int get_executor_count() const = 0;
  // Returns uninitialised memory, which no queued work may use when it is released. Throws DeviceMemoryError.
  virtual DeviceBuffer allocate(size_t size, MemoryKind kind) = 0;
  // Queues a copy between any two kinds of memory. A `source` that is neither pinned nor on the device is read at once.
  virtual void copy(void* target, const void* source, size_t size) = 0;
  // Queues encode_tiles on `executor_count` executors, and then update_search.
  virtual void queue_round(const FieldJob& job, int executor_count) = 0;
  virtual void synchronize() = 0;
};

// Returns the backend for the stream of `device`, which is the thread's current GPU for as long as the result lives.
std::unique_ptr<Backend> make_cuda_backend(Device device);

// The order in which the host backend runs the iterations of each parallel loop. No result may depend on it.
enum class LoopOrder { forward, reversed, shuffled };

// A hook for tests: unless `order` is empty, the whole process gives host arrays to the device encoder too.
void emulate_device(std::optional<LoopOrder> order);
// Returns whether the device encoder takes arrays on `device`, which is empty for host memory.
bool has_backend(const std::optional<Device>& device);
// Returns the backend for `device`, for which has_backend must hold.
std::unique_ptr<Backend> make_backend(const std::optional<Device>& device);

}  // namespace insitu::device
