// Copies blocks, so that they can be encoded after the caller has overwritten them.
#pragma once

#include "kernels/cuda/device_capture.hpp"

namespace insitu {

class BlockCapturer {
 public:
  BlockCapturer();

  // Returns a dense copy of the non-empty `array`, which has shape `count` and values of `value_size` bytes. A host
  // array keeps its axis order in memory, and a device array stays on its device. Any thread may release the copy,
  // whose buffer then serves a later one.
  std::shared_ptr<const ArrayView> capture(const ArrayView& array, const Indices& count, int value_size);

 private:
  class HostBufferPool;

  std::shared_ptr<HostBufferPool> host_pool_;
  DeviceCapturer device_capturer_;
};

}  // namespace insitu
