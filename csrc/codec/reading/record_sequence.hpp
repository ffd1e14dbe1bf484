// Checks that a decoder receives the records of one block in order.
#pragma once

#include "format/record.hpp"

namespace insitu {

class RecordSequence {
 public:
  // Starts on `record`. If it `needs_history`, it must be a keyframe or follow the last finished record, or this throws
  // CorruptRecordError. Returns whether it follows that record, so that the decoder's state still applies.
  bool begin_record(const Record& record, bool needs_history) {
    const bool is_keyframe = record.frames_since_keyframe == 0;
    const bool follows = !is_keyframe && record.frames_since_keyframe == next_frame_ && record.layout == layout_;
    if (needs_history && !is_keyframe && !follows) {
      throw CorruptRecordError(concat("frames since keyframe is ", record.frames_since_keyframe,
                                      ", but the step that predicts it is missing"));
    }
    if (!follows) layout_ = record.layout;
    next_frame_ = 0;
    return follows;
  }

  // Marks `record` as decoded without an error.
  void finish_record(const Record& record) { next_frame_ = record.frames_since_keyframe + 1; }

 private:
  std::optional<Layout> layout_;
  int next_frame_ = 0;
};

}  // namespace insitu
