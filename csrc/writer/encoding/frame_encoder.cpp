#include "writer/encoding/frame_encoder.hpp"

#include "format/container/frame.hpp"
#include "format/repeat_record.hpp"

namespace insitu {
namespace {

constexpr size_t kMinRepeatedRecordBytes = 256;  // A smaller record saves too little to depend on another step.

// Returns the record's own checksum and an independent hash.
std::pair<std::uint32_t, size_t> compute_digest(const Bytes& record) {
  const auto checksum = ByteReader{ByteSpan(record).last(sizeof(std::uint32_t))}.read_fixed<std::uint32_t>();
  return {checksum, std::hash<std::string_view>{}({reinterpret_cast<const char*>(record.data()), record.size()})};
}

FrameList make_frames(const BlockEncoder& encoder, const Bytes& record, Compressor& compressor) {
  // zstd does not shrink a range-coded record, unless the record is mostly headers and masked values.
  const Layout& layout = encoder.get_layout();
  const bool is_larger_than_input = std::ssize(record) >= layout.size() * layout.type.size;
  const bool is_scalar = layout.count.empty();
  const bool compress = (encoder.has_uncoded_values() || is_larger_than_input) && !is_scalar;
  return make_frame_list(record, encoder.get_config().missing_rule, compress, compressor);
}

}  // namespace

FrameList FrameEncoder::encode(const BlockEncoder& encoder, const Bytes& record, Index step, Compressor& compressor) {
  if (!encoder.has_values_section() || record.size() < kMinRepeatedRecordBytes)
    return make_frames(encoder, record, compressor);
  const auto digest = compute_digest(record);
  const int interval = encoder.get_config().keyframe_interval;
  if (stored_ && stored_->digest == digest && stored_->step / interval == step / interval) {
    FrameList frames = stored_->frames;
    frames.bytes = make_frame(make_repeat_record(encoder.get_layout(), step - stored_->step), false, compressor);
    return frames;
  }
  FrameList frames = make_frames(encoder, record, compressor);
  stored_ = {digest, step, {{}, frames.layout, frames.boxes, frames.summary}};
  for (size_t group = 0; group < StepSummary::kSectionGroupNames.size(); ++group)
    stored_->frames.summary.sums[StepSummary::kFirstSectionSize + group] = 0;
  return frames;
}

}  // namespace insitu
