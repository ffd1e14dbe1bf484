// The body of a paged record, whose pages are read and verified on first use. See docs/format.md.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>

#include "core/byte_stream.hpp"
#include "core/geometry.hpp"

namespace insitu {

// Returns `size` bytes of a record from `offset` on, or fewer where the stored data ends. Any thread may call it.
using RangeReader = std::function<Bytes(Index offset, Index size)>;

// All methods are thread-safe. Each `range` is a subspan of get_bytes().
class RecordBody {
 public:
  // The body is `bytes`, with one of `checksums` for each `page_size` bytes. Both spans must outlive this object.
  RecordBody(ByteSpan bytes, Index page_size, ByteSpan checksums);
  // The body has `size` bytes, which `read_range` gives from `offset` on.
  RecordBody(RangeReader read_range, Index offset, Index size, Index page_size, ByteSpan checksums);

  // The result may be dereferenced only where `load` was called.
  ByteSpan get_bytes() const { return bytes_; }
  // Reads the absent pages of `ranges`, with one read for each run of consecutive pages. It verifies none.
  void fetch(std::span<const ByteSpan> ranges) const;
  // Reads and verifies the pages of `range`, and returns it. Throws CorruptRecordError.
  ByteSpan load(ByteSpan range) const;
  // Returns how many bytes have been read.
  Index get_fetched_size() const { return fetched_size_; }

 private:
  enum class PageState : std::uint8_t { absent, fetched, verified };

  Span get_pages(ByteSpan range) const;
  Span get_offsets(Span pages) const;
  void fetch_pages(Span pages) const;

  RangeReader read_range_;
  Index offset_ = 0;
  std::unique_ptr<std::uint8_t[]> storage_;  // Uninitialised, so absent pages take no memory.
  ByteSpan bytes_;
  Index page_size_;
  ByteSpan checksums_;
  mutable std::vector<std::atomic<PageState>> states_;
  mutable std::atomic<Index> fetched_size_ = 0;
  mutable std::mutex storage_mutex_;
};

// Like ByteReader, but it loads only the pages of the bytes that it returns.
class LazyReader {
 public:
  LazyReader() = default;
  // Reads `bytes`, which lie in `body`, or need no loading if that is null.
  explicit LazyReader(ByteSpan bytes, const RecordBody* body = nullptr) : in_{bytes}, body_(body) {}

  Index get_size() const { return in_.remaining.size(); }
  // Returns the remaining bytes for Record::fetch. They must not be dereferenced.
  ByteSpan get_range() const { return in_.remaining; }
  // Returns the remaining bytes, without consuming them.
  ByteSpan load() const { return body_ ? body_->load(in_.remaining) : in_.remaining; }

  // Consumes `size` bytes without loading them, and returns their reader.
  LazyReader split(Index size) { return LazyReader(in_.read_bytes(size), body_); }
  LazyReader split_length_prefixed() { return split(read_varint("length prefix")); }

  ByteSpan read_bytes(Index size) { return split(size).load(); }
  std::int64_t read_varint(const char* field_name, std::int64_t max_value = INT64_MAX) {
    constexpr Index kMaxVarintSize = 9;
    LazyReader(*this).read_bytes(std::min(get_size(), kMaxVarintSize));
    return in_.read_varint(field_name, max_value);
  }

 private:
  ByteReader in_{};
  const RecordBody* body_ = nullptr;
};

}  // namespace insitu
