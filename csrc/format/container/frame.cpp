#include "format/container/frame.hpp"

#include "core/crc32.hpp"

namespace insitu {
namespace {

constexpr size_t kChecksumSize = sizeof(std::uint32_t);
// A bundle stores this many leading bytes of each record column by column, unless one of its records has fewer.
constexpr size_t kMaxColumnCount = 38;
constexpr size_t kMaxBundledRecordSize = 1024;
constexpr Index kMinBundledRecordCount = 5;

bool can_bundle(const Frame& frame) {
  return frame.kind == Frame::Kind::plain && frame.body.size() <= kMaxBundledRecordSize;
}

// Returns the uncompressed bundle of `records`, which lack their checksums.
Bytes make_bundle(const std::vector<ByteSpan>& records) {
  ByteWriter bundle;
  size_t column_count = kMaxColumnCount;
  for (const ByteSpan record : records) column_count = std::min(column_count, record.size());
  if (column_count < kMaxColumnCount) {
    bundle.write_varint(0);
    bundle.write_varint(column_count);
  }
  bundle.write_varint(records.size());
  for (size_t column = 0; column < column_count; ++column) {
    for (const ByteSpan record : records) bundle.write_fixed(record[column]);
  }
  for (const ByteSpan record : records) bundle.write_length_prefixed(record.subspan(column_count));
  append_crc32(bundle);
  return std::move(bundle.bytes);
}

// Appends `frame` to `out`, and returns its location there.
FrameLocation append_frame(const Frame& frame, ByteWriter& out) {
  if (frame.kind == Frame::Kind::plain) {
    out.write_fixed<std::uint32_t>(frame.body.size());
  } else {
    out.write_fixed(frame.kind);
    out.write_fixed<std::uint64_t>(frame.body.size());
  }
  const Index offset = std::ssize(out.bytes);
  out.write_bytes(frame.body);
  return {offset, std::ssize(frame.body), frame.kind};
}

PacketBody make_packet_body(const std::vector<Frame>& frames, Compressor& compressor) {
  if (const Frame& frame = frames.front(); frames.size() == 1 && frame.kind == Frame::Kind::plain)
    return {{frame.body.begin(), frame.body.end()}, true, {{0, std::ssize(frame.body), frame.kind}}};
  const bool has_bundle = std::ranges::count_if(frames, can_bundle) >= kMinBundledRecordCount;
  ByteWriter out;
  std::vector<ByteSpan> bundled_records;
  std::vector<FrameLocation> locations;
  for (const Frame& frame : frames) {
    if (has_bundle && can_bundle(frame)) {
      locations.push_back({0, 0, Frame::Kind::bundle, std::ssize(bundled_records)});
      bundled_records.push_back(frame.body.first(frame.body.size() - kChecksumSize));
    } else {
      locations.push_back(append_frame(frame, out));
    }
  }
  if (has_bundle) {
    const FrameLocation bundle =
        append_frame({compressor.compress(make_bundle(bundled_records)), Frame::Kind::bundle}, out);
    for (FrameLocation& location : locations) {
      if (location.kind == Frame::Kind::bundle)
        location = {bundle.offset, bundle.size, bundle.kind, location.bundle_index};
    }
  }
  return {std::move(out.bytes), false, std::move(locations)};
}

}  // namespace

std::pair<Frame::Kind, std::uint64_t> Frame::read_header(ByteReader& in) {
  const auto kind_or_size = in.read_fixed<std::uint32_t>();
  const Kind kind = std::min(Kind(kind_or_size), Kind::plain);
  return {kind, kind == Kind::plain ? kind_or_size : in.read_fixed<std::uint64_t>()};
}

Frame Frame::read(ByteReader& in) {
  const auto [kind, size] = read_header(in);
  return {in.read_bytes(size), kind};
}

std::vector<PacketBody> pack_frames(ByteSpan frames, Compressor& compressor) {
  std::vector<PacketBody> bodies;
  for (ByteReader in{frames}; !in.remaining.empty();) {
    std::vector<Frame> group;
    while (!in.remaining.empty() && std::ssize(group) < kMaxPacketBlockCount) group.push_back(Frame::read(in));
    bodies.push_back(make_packet_body(group, compressor));
  }
  return bodies;
}

Bytes make_frame(ByteSpan record, bool compress, Compressor& compressor) {
  ByteWriter out;
  const bool must_compress = record.size() > UINT32_MAX;
  const Bytes compressed = compress || must_compress ? compressor.compress(record) : Bytes{};
  const bool is_compressed = must_compress || (compress && sizeof(std::uint64_t) + compressed.size() < record.size());
  append_frame(is_compressed ? Frame{compressed, Frame::Kind::compressed} : Frame{record, Frame::Kind::plain}, out);
  return std::move(out.bytes);
}

std::vector<Bytes> unbundle_records(ByteSpan bundle) {
  ByteReader in{verify_crc32(bundle)};
  size_t column_count = kMaxColumnCount;
  if (!in.remaining.empty() && in.remaining.front() == 0) {
    in.read_bytes(1);
    column_count = in.read_varint("bundle column count", kMaxColumnCount);
  }
  std::vector<Bytes> records(in.read_varint("bundle record count", in.remaining.size() / (column_count + 1)));
  const ByteSpan columns = in.read_bytes(column_count * records.size());
  for (size_t index = 0; index < records.size(); ++index) {
    ByteWriter record;
    for (size_t column = 0; column < column_count; ++column) {
      record.write_fixed(columns[column * records.size() + index]);
    }
    record.write_bytes(in.read_length_prefixed());
    append_crc32(record);
    records[index] = std::move(record.bytes);
  }
  return records;
}

}  // namespace insitu
