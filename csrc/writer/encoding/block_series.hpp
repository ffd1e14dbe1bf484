// Encodes one of the caller's blocks, step after step, into frames.
//
// A large block whose codec has no tile groups is cut into parts, each with a record of its own. Threads encode the
// parts in parallel, a reader decodes only those that it needs, and corruption loses only the part that it hits.
#pragma once

#include <functional>

#include "writer/encoding/frame_encoder.hpp"

namespace insitu {

// A copy continues independently from the same history.
class BlockSeries {
 public:
  // Throws std::invalid_argument if `layout` is empty or too large to store.
  BlockSeries(const Layout& layout, const CodecConfig& config);

  // Returns the frames of `values`. The other parameters are as in BlockEncoder::encode. If it throws, the next frames
  // are keyframes.
  FrameList encode(const ArrayView& values, Index step, const Mode& mode, BlockEncoder::GlobalRanges global_ranges,
                   Compressor& compressor);

  // See BlockEncoder::measure_ranges.
  std::map<Index, FieldRanges> measure_ranges(const ArrayView& values) const { return whole_.measure_ranges(values); }
  // Returns the ranges of each field at the last step, by field index, if its mode was a PSNR target.
  const std::map<Index, FieldRanges>& get_latest_ranges() const { return latest_ranges_; }
  // Returns about how many threads can share the encoding of one step in `mode`.
  Index count_tasks(const Mode& mode) const;

 private:
  using EncodePart = std::function<Bytes(BlockEncoder& encoder, const ArrayView& values)>;

  bool is_always_split(const Mode& mode, bool is_on_device) const;
  std::optional<FrameList> encode_untiled_fields(const ArrayView& values, Index step, const Mode& mode,
                                                 BlockEncoder::GlobalRanges global_ranges, Compressor& compressor);
  FrameList encode_parts(const ArrayView& values, Index step, const Mode& mode, const EncodePart& encode_part,
                         Compressor& compressor);
  FrameList encode_whole(const ArrayView& values, Index step, const Mode& mode,
                         BlockEncoder::GlobalRanges global_ranges, Compressor& compressor);

  BlockEncoder whole_;
  std::vector<Layout> part_layouts_;     // Empty if the block is too small to cut.
  std::vector<BlockEncoder> parts_;      // Empty unless the last step was stored in parts.
  bool may_have_untiled_fields_ = true;  // Under a PSNR target, where the values select the codec.
  std::map<Index, FieldRanges> latest_ranges_;
  FrameEncoder whole_frame_encoder_;
  std::vector<FrameEncoder> part_frame_encoders_;
};

}  // namespace insitu
