#include "writer/encoding/frame_list.hpp"

#include "codec/reading/record_summary.hpp"
#include "format/index/block_index.hpp"
#include "format/index/step_index.hpp"

namespace insitu {
namespace {

constexpr Index kMaxPacketOverhead = 128;  // Its header, and its part of an index entry and of a page table.

}  // namespace

void FrameList::append(FrameList other) {
  if (!layout) {
    *this = std::move(other);
    return;
  }
  bytes.insert(bytes.end(), other.bytes.begin(), other.bytes.end());
  boxes.insert(boxes.end(), other.boxes.begin(), other.boxes.end());
  summary.merge(other.summary);
}

void FrameList::write(ByteWriter& out) const {
  out.write_varint(layout.has_value());
  if (layout) layout->write(out);
  out.write_varint(boxes.size());
  for (const Index value : boxes) out.write_varint(value);
  summary.write(out);
  out.write_length_prefixed(bytes);
}

FrameList FrameList::read(ByteReader& in) {
  FrameList frames;
  if (in.read_varint("layout flag")) frames.layout = Layout::read(in);
  frames.boxes.resize(in.read_varint("box entry count", in.remaining.size()));
  for (Index& value : frames.boxes) value = in.read_varint("box entry");
  frames.summary = StepSummary::read(in);
  const ByteSpan bytes = in.read_length_prefixed();
  frames.bytes.assign(bytes.begin(), bytes.end());
  return frames;
}

FrameList make_frame_list(ByteSpan record, const MissingRule& rule, bool compress, Compressor& compressor) {
  const Record parsed_record(record);
  const Layout& layout = parsed_record.layout;
  Indices box = layout.start;
  box.insert(box.end(), layout.count.begin(), layout.count.end());
  return {make_frame(record, compress, compressor), layout, std::move(box), summarize_record(parsed_record, rule)};
}

Index get_packed_size(const FrameList& frames, Compressor& compressor) {
  const std::vector<PacketBody> bodies = pack_frames(frames.bytes, compressor);
  Index byte_count = 0;
  for (const PacketBody& body : bodies) byte_count += std::ssize(body.bytes);
  if (bodies.size() <= 1) return byte_count;
  // So many blocks are indexed whatever that takes.
  StepSummary summary = frames.summary;
  summary.resolve_generator_ranges();
  const Decomposition decomposition{*frames.layout, frames.boxes, Indices(frames.get_block_count())};
  byte_count += std::ssize(serialize_summary(summary)) + std::ssize(decomposition.serialize(compressor));
  for (const PacketBody& body : bodies)
    byte_count += kMaxPacketOverhead + std::ssize(serialize_page(body.locations, 0));
  return byte_count;
}

Index get_max_index_bytes(double step_bytes) {
  return step_bytes < kMinIndexedStepBytes ? 0 : std::ceil(step_bytes / kMinDataBytesPerIndexByte);
}

}  // namespace insitu
