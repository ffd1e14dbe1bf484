#include "format/index/block_index.hpp"

#include "core/crc32.hpp"

namespace insitu {
namespace {

constexpr int kKindCount = 4;  // A page's entry is its size or its run length times this, plus its Frame::Kind.

Bytes finish_chunk(ByteWriter& out) {
  append_crc32(out);
  return std::move(out.bytes);
}

// Writes each of the `column_count` columns of `rows` as differences, which repeat in a regular decomposition.
void write_columns(const Indices& rows, size_t column_count, ByteWriter& out) {
  for (size_t column = 0; column < column_count; ++column) {
    for (size_t index = column; index < rows.size(); index += column_count)
      out.write_zigzag(rows[index] - (index < column_count ? 0 : rows[index - column_count]));
  }
}

Indices read_columns(size_t row_count, size_t column_count, ByteReader& in) {
  Indices rows(row_count * column_count);
  for (size_t column = 0; column < column_count; ++column) {
    std::uint64_t value = 0;
    for (size_t index = column; index < rows.size(); index += column_count) {
      value += in.read_zigzag();
      if (value > Layout::kMaxAxisLength)
        throw CorruptRecordError(concat("decomposition entry ", value, " is too large"));
      rows[index] = value;
    }
  }
  return rows;
}

}  // namespace

Bytes Decomposition::serialize(Compressor& compressor) const {
  ByteWriter columns;
  columns.write_varint(ranks.size());
  write_columns(boxes, 2 * layout.shape.size(), columns);
  write_columns(ranks, 1, columns);
  ByteWriter out;
  layout.write(out);
  out.write_bytes(compressor.compress(columns.bytes));
  return finish_chunk(out);
}

Decomposition Decomposition::deserialize(ByteSpan chunk, const std::function<Bytes(ByteSpan)>& decompress) {
  ByteReader in{verify_crc32(chunk)};
  const Layout layout = Layout::read(in);
  const Bytes column_bytes = decompress(in.remaining);
  ByteReader columns{column_bytes};
  const Index block_count = columns.read_varint("block count", column_bytes.size());
  return {layout, read_columns(block_count, 2 * layout.shape.size(), columns), read_columns(block_count, 1, columns)};
}

Indices Decomposition::get_limits() const {
  const size_t axis_count = layout.shape.size();
  Indices limits = boxes;
  for (size_t first = 0; first < limits.size(); first += 2 * axis_count) {
    for (size_t axis = 0; axis < axis_count; ++axis) limits[first + axis_count + axis] += limits[first + axis];
  }
  return limits;
}

std::pair<Indices, Index> find_overlapping_blocks(const Index* limits, Index block_count, const Indices& start,
                                                  const Indices& stop) {
  const size_t axis_count = start.size();
  Indices block_numbers;
  std::uint64_t covered_count = 0;
  for (Index block = 0; block < block_count; ++block, limits += 2 * axis_count) {
    std::uint64_t overlap = 1;
    for (size_t axis = 0; overlap && axis < axis_count; ++axis)
      overlap *=
          std::max<Index>(std::min(limits[axis_count + axis], stop[axis]) - std::max(limits[axis], start[axis]), 0);
    if (overlap) block_numbers.push_back(block);
    covered_count += overlap;
  }
  return {std::move(block_numbers), covered_count};
}

Bytes serialize_summary(const StepSummary& summary) {
  ByteWriter out;
  summary.write(out);
  return finish_chunk(out);
}

StepSummary deserialize_summary(ByteSpan chunk) {
  ByteReader in{verify_crc32(chunk)};
  return StepSummary::read(in);
}

Bytes serialize_page(const std::vector<FrameLocation>& locations, Index body_offset) {
  const auto is_bundled = [](const FrameLocation& location) { return location.kind == Frame::Kind::bundle; };
  const auto bundle = std::ranges::find_if(locations, is_bundled);
  const FrameLocation first_frame = std::ranges::min(locations, {}, &FrameLocation::offset);
  ByteWriter out;
  out.write_varint(body_offset + first_frame.offset - Frame::get_header_size(first_frame.kind));
  out.write_varint(bundle == locations.end() ? 0 : bundle->size);
  for (auto location = locations.begin(); location != locations.end();) {
    const auto next = is_bundled(*location) ? std::find_if_not(location, locations.end(), is_bundled) : location + 1;
    out.write_varint((is_bundled(*location) ? next - location : location->size) * kKindCount + int(location->kind));
    location = next;
  }
  return finish_chunk(out);
}

std::vector<FrameLocation> deserialize_page(ByteSpan chunk) {
  ByteReader in{verify_crc32(chunk)};
  Index offset = in.read_varint("page offset", Layout::kMaxValues << 8);
  const Index bundle_size = in.read_varint("bundle size");
  std::vector<FrameLocation> locations;
  for (Index bundled_count = 0; !in.remaining.empty();) {
    const Index entry = in.read_varint("page entry", Layout::kMaxValues);
    const auto kind = std::min(Frame::Kind(entry % kKindCount), Frame::Kind::plain);
    const Index size = entry / kKindCount;
    if (std::ssize(locations) + (kind == Frame::Kind::bundle ? size : 1) > kMaxPacketBlockCount)
      throw CorruptRecordError(concat("a page has more than ", kMaxPacketBlockCount, " blocks"));
    if (kind == Frame::Kind::bundle) {
      for (Index count = 0; count < size; ++count) locations.push_back({0, bundle_size, kind, bundled_count++});
    } else {
      locations.push_back({offset + Frame::get_header_size(kind), size, kind});
      offset = locations.back().offset + size;
    }
  }
  for (FrameLocation& location : locations) {
    if (location.kind == Frame::Kind::bundle) location.offset = offset + Frame::get_header_size(location.kind);
  }
  return locations;
}

Bytes PageTable::serialize() const {
  ByteWriter out;
  for (size_t page = 0; page < page_sizes.size(); ++page) {
    out.write_varint(block_counts[page]);
    out.write_varint(page_sizes[page]);
  }
  return finish_chunk(out);
}

PageTable PageTable::deserialize(ByteSpan chunk) {
  PageTable table;
  for (ByteReader in{verify_crc32(chunk)}; !in.remaining.empty();) {
    table.block_counts.push_back(in.read_varint("page block count", kMaxPacketBlockCount));
    table.page_sizes.push_back(in.read_varint("page size"));
  }
  return table;
}

}  // namespace insitu
