#include "format/record_body.hpp"

#include <cstring>

#include "core/crc32.hpp"

namespace insitu {
namespace {

constexpr Index kChecksumSize = sizeof(std::uint32_t);

Index count_pages(Index size, Index page_size, ByteSpan checksums) {
  if (page_size == 0 || std::ssize(checksums) != ceil_div(size, page_size) * kChecksumSize) {
    throw CorruptRecordError(
        concat(checksums.size(), " bytes of checksums do not fit ", size, " bytes in pages of ", page_size));
  }
  return checksums.size() / kChecksumSize;
}

}  // namespace

RecordBody::RecordBody(ByteSpan bytes, Index page_size, ByteSpan checksums)
    : bytes_(bytes),
      page_size_(page_size),
      checksums_(checksums),
      states_(count_pages(bytes.size(), page_size, checksums)),
      fetched_size_(bytes.size()) {
  for (std::atomic<PageState>& state : states_) state = PageState::fetched;
}

RecordBody::RecordBody(RangeReader read_range, Index offset, Index size, Index page_size, ByteSpan checksums)
    : read_range_(std::move(read_range)),
      offset_(offset),
      storage_(std::make_unique_for_overwrite<std::uint8_t[]>(size)),
      bytes_(storage_.get(), size),
      page_size_(page_size),
      checksums_(checksums),
      states_(count_pages(size, page_size, checksums)) {}

Span RecordBody::get_pages(ByteSpan range) const {
  if (range.empty()) return {};
  const Index offset = range.data() - bytes_.data();
  return {offset / page_size_, ceil_div(offset + range.size(), page_size_)};
}

Span RecordBody::get_offsets(Span pages) const {
  return {pages.begin * page_size_, std::min<Index>(pages.end * page_size_, bytes_.size())};
}

void RecordBody::fetch(std::span<const ByteSpan> ranges) const {
  std::vector<Index> pages;
  for (const ByteSpan range : ranges) {
    const Span span = get_pages(range);
    for (Index page = span.begin; page < span.end; ++page) {
      if (states_[page] == PageState::absent) pages.push_back(page);
    }
  }
  std::ranges::sort(pages);
  for (size_t index = 0; index < pages.size();) {
    Span run{pages[index], pages[index]};
    while (index < pages.size() && pages[index] <= run.end) run.end = pages[index++] + 1;
    fetch_pages(run);
  }
}

void RecordBody::fetch_pages(Span pages) const {
  const Span offsets = get_offsets(pages);
  // The mutex is not held during the read, which may wait for a lock of the caller's.
  Bytes data = read_range_(offset_ + offsets.begin, offsets.size());
  data.resize(offsets.size());  // Pages beyond the end of a truncated file then fail their checksums.
  const std::lock_guard lock(storage_mutex_);
  for (Index page = pages.begin; page < pages.end; ++page) {
    if (states_[page] != PageState::absent) continue;
    const Span span = get_offsets({page, page + 1});
    std::memcpy(&storage_[span.begin], &data[span.begin - offsets.begin], span.size());
    fetched_size_ += span.size();
    states_[page] = PageState::fetched;
  }
}

ByteSpan RecordBody::load(ByteSpan range) const {
  const Span pages = get_pages(range);
  for (Index page = pages.begin; page < pages.end; ++page) {
    if (states_[page] == PageState::verified) continue;
    if (states_[page] == PageState::absent) fetch({&range, 1});
    const Span span = get_offsets({page, page + 1});
    const auto stored_checksum = ByteReader{checksums_.subspan(page * kChecksumSize)}.read_fixed<std::uint32_t>();
    if (compute_crc32(bytes_.subspan(span.begin, span.size())) != stored_checksum)
      throw CorruptRecordError(concat("page ", page, " of ", states_.size(), " does not match its checksum"));
    states_[page] = PageState::verified;
  }
  return range;
}

}  // namespace insitu
