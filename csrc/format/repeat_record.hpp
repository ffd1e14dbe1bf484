// A repeat record stands for an earlier lossless record of its block, whose values are the same. See docs/format.md.
#pragma once

#include "format/record.hpp"

namespace insitu {

// Returns the record of the block with `layout` that repeats the one `steps_back` steps earlier.
inline Bytes make_repeat_record(const Layout& layout, int steps_back) {
  RecordWriter record(layout, steps_back);
  record.write_section(SectionTag::values, {});
  return record.finish();
}

inline bool is_repeat_record(const Record& record) {
  return record.frames_since_keyframe > 0 && record.has_section(SectionTag::values) &&
         record.get_section(SectionTag::values).empty();
}

// Returns the values section of `record`. Throws CorruptRecordError if it is a repeat record.
inline ByteSpan get_stored_values(const Record& record) {
  if (is_repeat_record(record)) throw CorruptRecordError("it repeats an earlier record, which is not available");
  return record.get_section(SectionTag::values);
}

}  // namespace insitu
