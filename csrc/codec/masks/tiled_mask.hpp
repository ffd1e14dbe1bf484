// A series of bitmasks in which each tile group has its own stream, and only at the steps where its bits change.
// See docs/codecs.md.
#pragma once

#include <map>
#include <optional>

#include "codec/masks/masked_values.hpp"
#include "codec/quality/tile_grid.hpp"

namespace insitu {

class TiledMaskEncoder {
 public:
  // Appends the changes from the previous `mask` to `out`, with a length prefix. The first mask follows an empty one.
  void encode(const Bitmask& mask, ByteWriter& out);
  // Appends `mask` and its `runs` of values of `value_size` bytes, which are in the block's C order, to `out`.
  void encode_masked_values(const Bitmask& mask, const MaskedRuns& runs, int value_size, ByteWriter& out);

 private:
  std::vector<std::optional<BitmaskCoder>> coders_;  // For each tile group that has had a set bit.
};

// The streams that TiledMaskEncoder::encode wrote at one step.
struct TiledMask {
  // Consumes them from `in`, for a block of `group_count` tile groups.
  static TiledMask read(LazyReader& in, Index group_count);

  std::map<Index, LazyReader> streams;  // By tile group.
};

// What TiledMaskEncoder::encode_masked_values wrote at one step.
class TiledMaskedValues {
 public:
  // Consumes it from `in`, for a block of `extent` with values of `value_size` bytes.
  TiledMaskedValues(LazyReader& in, const Extent& extent, int value_size);

  // Returns the masked values of the tile group `group`, whose decoded mask is `group_mask`.
  MaskedValues select_group(Index group, const Bitmask& group_mask) const;

  TiledMask mask;

 private:
  MaskedRuns runs_;
  // The number of masked points in earlier tile groups, for the first tile group and each in which a run starts.
  std::map<Index, Index> group_offsets_{{0, 0}};
};

// Decodes one tile group's part of a tiled mask, step after step.
class TileMaskDecoder {
 public:
  // Returns the bits of the tile group `group` of `extent`, or an unallocated mask if none has been set. A null `mask`
  // resets the decoder. The result is valid until the next call.
  const Bitmask& decode(const TiledMask* mask, Index group, const Extent& extent);
  size_t get_byte_count() const;

 private:
  std::unique_ptr<BitmaskCoder> coder_;
};

}  // namespace insitu
