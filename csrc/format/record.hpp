// A record holds one block at one step: a header, tagged sections and a checksum. A large record is paged: its tile
// groups follow that head in a body, which is read and verified in parts. See docs/format.md.
#pragma once

#include <map>

#include "core/layout.hpp"
#include "format/record_body.hpp"

namespace insitu {

constexpr std::uint8_t kFormatVersion = 2;
constexpr int kKeyframeInterval = 32;  // The default.
constexpr int kMaxKeyframeInterval = 1024;

// A reader skips unknown tags from this value up, and rejects unknown tags below it.
constexpr int kFirstOptionalTag = 128;

enum class SectionTag : std::uint8_t {
  values = 1,
  field_headers = 2,
  exact = 3,
  transform = 4,
  predictive = 5,
  masked_values = 6,
  constant_regions = 7,
  boundary_residuals = 8,  // The last required tag of format 1.
  modes = 9,
  lossless = 10,
  fill_value = 11,
  quality = 12,
  logarithmic = 13,
  integer = 14,
  pages = 15,  // The last required tag of format 2.
  samples = kFirstOptionalTag,
  error_sketch = 129,
  measured_error = 130,
};

class RecordWriter {
 public:
  RecordWriter(const Layout& layout, int frames_since_keyframe);

  void write_section(SectionTag tag, ByteSpan payload);
  // Appends a section of `size` bytes, and returns its payload for the caller to fill before the next call.
  std::uint8_t* allocate_section(SectionTag tag, size_t size);
  // Adds the checksums, and returns the record.
  Bytes finish();

 private:
  Bytes finish_paged(const Bytes& body);

  ByteWriter out_;
  std::map<SectionTag, Bytes> pageable_sections_;
  Index value_count_;
};

// A parsed record. Both constructors throw std::invalid_argument or UnsupportedVersionError.
class Record {
 public:
  // `bytes` must outlive the record.
  explicit Record(ByteSpan bytes);
  // Reads a record of `size` bytes with `read_range`. Of a paged record it reads the head, and the pages on first use.
  Record(RangeReader read_range, Index size);

  int version;
  Layout layout;
  int frames_since_keyframe;  // The number of earlier records of this block that decoding needs.
  std::uint32_t checksum;     // Of the head, which holds the checksums of the pages.

  bool has_section(SectionTag tag) const { return sections_.contains(tag); }
  // Throws CorruptRecordError if the record has no section with `tag`, or if one of its pages is corrupt.
  ByteSpan get_section(SectionTag tag) const;
  ByteSpan get_section_or_empty(SectionTag tag) const { return open_section(tag).load(); }
  // Returns a reader of the section `tag` that has loaded nothing yet. It is empty if there is no such section.
  LazyReader open_section(SectionTag tag) const { return has_section(tag) ? sections_.at(tag) : LazyReader(); }

  // Reads the pages of `ranges` in as few reads as possible. They come from readers of the sections 6, 12 and 13.
  void fetch(std::span<const ByteSpan> ranges) const;
  // Reads and verifies all pages. Throws CorruptRecordError.
  void verify() const;
  // Returns how many of the record's bytes are in memory.
  Index get_byte_count() const { return head_size_ + (body_ ? body_->get_fetched_size() : 0); }

 private:
  void parse_head(ByteSpan head);
  template <class MakeBody>
  void open_body(Index body_size, MakeBody make_body);
  void check_values_section() const;

  Bytes head_storage_;
  Index head_size_ = 0;
  std::unique_ptr<RecordBody> body_;  // Null unless the record is paged.
  std::map<SectionTag, LazyReader> sections_;
};

}  // namespace insitu
