#include "format/record.hpp"

#include "core/crc32.hpp"

namespace insitu {
namespace {

// A paged record starts with this byte, and then the size of its head as a uint32.
constexpr std::uint8_t kPagedVersion = 0x80 | kFormatVersion;
constexpr Index kPagedPrefixSize = 1 + sizeof(std::uint32_t);
constexpr std::array kPageableTags{SectionTag::masked_values, SectionTag::quality, SectionTag::logarithmic};

constexpr Index kMaxUnpagedSize = 8192;  // Of the pageable sections together.
constexpr Index kMinPageSize = 1024;
constexpr Index kMinValuesPerPage = 1 << 16;  // A quarter of a tile group.
constexpr Index kFirstReadSize = 512;         // It holds most heads.

// Returns the size of the head of the record of `size` bytes that starts with `prefix`.
Index get_head_size(ByteSpan prefix, Index size) {
  ByteReader in{prefix};
  if (prefix.empty() || in.read_fixed<std::uint8_t>() != kPagedVersion) return size;
  const Index head_size = in.read_fixed<std::uint32_t>();
  if (head_size > size) throw CorruptRecordError(concat("head size ", head_size, " exceeds the record's ", size));
  return head_size;
}

void append_section(SectionTag tag, ByteSpan payload, ByteWriter& out) {
  out.write_fixed(tag);
  out.write_length_prefixed(payload);
}

}  // namespace

RecordWriter::RecordWriter(const Layout& layout, int frames_since_keyframe) : value_count_(layout.size()) {
  out_.write_fixed(kFormatVersion);
  out_.write_varint(frames_since_keyframe);
  layout.write(out_);
}

void RecordWriter::write_section(SectionTag tag, ByteSpan payload) {
  std::copy(payload.begin(), payload.end(), allocate_section(tag, payload.size()));
}

std::uint8_t* RecordWriter::allocate_section(SectionTag tag, size_t size) {
  if (std::ranges::count(kPageableTags, tag)) return (pageable_sections_[tag] = Bytes(size)).data();
  out_.write_fixed(tag);
  out_.write_varint(size);
  const size_t offset = out_.bytes.size();
  out_.bytes.reserve(offset + size + sizeof(std::uint32_t));  // Appending the checksum then needs no reallocation.
  out_.bytes.resize(offset + size);
  return out_.bytes.data() + offset;
}

Bytes RecordWriter::finish() {
  ByteWriter body;
  for (const auto& [tag, payload] : pageable_sections_) body.write_bytes(payload);
  const bool has_tile_groups =
      pageable_sections_.contains(SectionTag::quality) || pageable_sections_.contains(SectionTag::logarithmic);
  if (has_tile_groups && std::ssize(body.bytes) > kMaxUnpagedSize && out_.bytes.size() < INT32_MAX)
    return finish_paged(body.bytes);
  for (const auto& [tag, payload] : pageable_sections_) append_section(tag, payload, out_);
  append_crc32(out_);
  return std::move(out_.bytes);
}

Bytes RecordWriter::finish_paged(const Bytes& body) {
  const Index body_size = body.size();
  const Index page_size = std::max(ceil_div(body_size, ceil_div(value_count_, kMinValuesPerPage)), kMinPageSize);
  ByteWriter table;
  for (const SectionTag tag : kPageableTags) table.write_varint(pageable_sections_[tag].size());
  table.write_varint(page_size);
  for (Index offset = 0; offset < body_size; offset += page_size)
    table.write_fixed(compute_crc32(ByteSpan(body).subspan(offset, std::min(page_size, body_size - offset))));
  append_section(SectionTag::pages, table.bytes, out_);

  const ByteSpan contents = ByteSpan(out_.bytes).subspan(sizeof kFormatVersion);
  ByteWriter record;
  record.write_fixed(kPagedVersion);
  record.write_fixed<std::uint32_t>(kPagedPrefixSize + contents.size() + sizeof(std::uint32_t));
  record.write_bytes(contents);
  append_crc32(record);
  record.write_bytes(body);
  return std::move(record.bytes);
}

Record::Record(ByteSpan bytes) {
  parse_head(bytes.first(get_head_size(bytes, bytes.size())));
  open_body(bytes.size() - head_size_, [&](Index page_size, ByteSpan checksums) {
    return std::make_unique<RecordBody>(bytes.subspan(head_size_), page_size, checksums);
  });
}

Record::Record(RangeReader read_range, Index size) : head_storage_(read_range(0, std::min(size, kFirstReadSize))) {
  const Index head_size = get_head_size(head_storage_, size);
  if (const Index prefix_size = head_storage_.size(); prefix_size < head_size) {
    const Bytes remainder = read_range(prefix_size, head_size - prefix_size);
    head_storage_.insert(head_storage_.end(), remainder.begin(), remainder.end());
  }
  parse_head(ByteReader{head_storage_}.read_bytes(head_size));
  open_body(size - head_size, [&](Index page_size, ByteSpan checksums) {
    return std::make_unique<RecordBody>(std::move(read_range), head_size, size - head_size, page_size, checksums);
  });
}

void Record::parse_head(ByteSpan head) {
  ByteReader in{verify_crc32(head)};
  head_size_ = head.size();
  checksum = ByteReader{head.last(sizeof checksum)}.read_fixed<std::uint32_t>();
  version = in.read_fixed<std::uint8_t>();
  if (version == kPagedVersion) {
    version = kFormatVersion;
    in.read_fixed<std::uint32_t>();
  }
  if (version < 1 || version > kFormatVersion) {
    throw UnsupportedVersionError(concat("a record has format version ", version));
  }
  frames_since_keyframe = in.read_varint("frames since keyframe", kMaxKeyframeInterval - 1);
  layout = Layout::read(in);
  const int last_required_tag = int(version == 1 ? SectionTag::boundary_residuals : SectionTag::pages);
  while (!in.remaining.empty()) {
    const int tag = in.read_fixed<std::uint8_t>();
    if (tag > last_required_tag && tag < kFirstOptionalTag) {
      throw UnsupportedVersionError(concat("a record has a section with unknown tag ", tag));
    }
    sections_[SectionTag(tag)] = LazyReader(in.read_length_prefixed());
  }
  check_values_section();
}

// make_body(page_size, checksums) returns the body.
template <class MakeBody>
void Record::open_body(Index body_size, MakeBody make_body) {
  if (body_size == 0 && !has_section(SectionTag::pages)) return;
  ByteReader in{get_section(SectionTag::pages)};
  std::map<SectionTag, Index> sizes;
  Index total_size = 0;
  for (const SectionTag tag : kPageableTags) {
    sizes[tag] = in.read_varint("paged section size", body_size);
    total_size += sizes[tag];
  }
  if (total_size != body_size)
    throw CorruptRecordError(concat("its body has ", body_size, " bytes, but its sections need ", total_size));
  const Index page_size = in.read_varint("page size", body_size);
  body_ = make_body(page_size, in.remaining);
  LazyReader body_reader(body_->get_bytes(), body_.get());
  for (const auto& [tag, size] : sizes) {
    sections_.erase(tag);
    if (size > 0) sections_[tag] = body_reader.split(size);
  }
}

ByteSpan Record::get_section(SectionTag tag) const {
  if (!has_section(tag)) throw CorruptRecordError(concat("the section with tag ", int(tag), " is missing"));
  return get_section_or_empty(tag);
}

void Record::fetch(std::span<const ByteSpan> ranges) const {
  if (body_) body_->fetch(ranges);
}

void Record::verify() const {
  if (body_) body_->load(body_->get_bytes());
}

// The values section is required unless the variable is downsampled.
void Record::check_values_section() const {
  if (layout.is_reduced() && !has_section(SectionTag::values)) return;
  const Index actual_size = get_section(SectionTag::values).size();
  if (actual_size == 0 && frames_since_keyframe > 0 && version > 1) return;  // A repeat record.
  const Index expected_size = layout.size() * layout.type.size;
  if (actual_size != expected_size) {
    throw CorruptRecordError(concat("the values section has ", actual_size, " bytes, but the block ",
                                    format_indices(layout.count), " needs ", expected_size));
  }
}

}  // namespace insitu
