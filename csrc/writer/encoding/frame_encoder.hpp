// Turns the records of one block into frames, step after step.
#pragma once

#include "codec/block_encoder.hpp"
#include "writer/encoding/frame_list.hpp"

namespace insitu {

class FrameEncoder {
 public:
  // Returns the frame of `record`, which is the latest of `encoder`, at the variable's step `step`. A lossless record
  // that equals the last stored one of its keyframe interval becomes a repeat record.
  FrameList encode(const BlockEncoder& encoder, const Bytes& record, Index step, Compressor& compressor);

 private:
  struct StoredRecord {
    std::pair<std::uint32_t, size_t> digest;
    Index step;
    FrameList frames;  // Without their bytes.
  };

  std::optional<StoredRecord> stored_;
};

}  // namespace insitu
