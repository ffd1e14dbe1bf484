// Copies blocks within GPU memory, so that they can be encoded after the caller has overwritten them.
#pragma once

#include <memory>

#include "core/layout.hpp"

namespace insitu {

class BufferPool;

class DeviceCapturer {
 public:
  // Queues a C-contiguous copy of `array`, which is on a GPU and has shape `count` and values of `value_size` bytes, on
  // the array's stream. It does not synchronise. The copy has a stream of its own that waits for it, and which any
  // thread may use.
  std::shared_ptr<const ArrayView> capture(const ArrayView& array, const Indices& count, int value_size);

 private:
  std::shared_ptr<BufferPool> pool_;  // Keeps released buffers for later captures.
};

}  // namespace insitu
