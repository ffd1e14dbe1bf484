// What the encoder and the decoder of FieldMode::logarithmic share: its header, and the map from levels to values.
#pragma once

#include "codec/masks/tiled_mask.hpp"
#include "format/field_header.hpp"

namespace insitu {

// With `none`, all magnitudes are within the bound of the least one.
enum class LevelCodec { none, quality, predictive };

// What precedes the coded levels.
struct LevelHeader {
  LevelCodec codec = LevelCodec::none;
  std::optional<int> knee_code;
  double min_magnitude = INFINITY;  // Of the inliers that are not zero.
  Range levels{};                   // Its limits are float32 values.
  Bitmask zeros;                    // Of the block or of one tile group. Each is unallocated if no bit is set.
  Bitmask signs;
};

// Writes level headers, whose masks are predicted from the previous step's.
class LevelHeaderCoder {
 public:
  // Appends `header` of a field of `type` to `out`.
  void write(const LevelHeader& header, ScalarType type, ByteWriter& out);

 private:
  TiledMaskEncoder zero_encoder_;
  TiledMaskEncoder sign_encoder_;
};

// One field of section 13, with its masks and levels still coded.
struct StoredLevels {
  // Consumes it from `in`, for a field of `type` with `group_count` tile groups.
  StoredLevels(LazyReader& in, ScalarType type, Index group_count);

  LevelHeader header;  // Without masks.
  std::optional<TiledMask> zeros;
  std::optional<TiledMask> signs;
  LazyReader payload;
};

// Writes the values of type T that `header` and `levels` give to `values`, within `range`. Both views hold `box` of the
// header's masks, and may be the same. Rows of `levels` are contiguous, and LevelCodec::none does not read them.
template <class T, class U>
void expand_levels(const LevelHeader& header, View<const double> levels, const Box& box, Range range, View<U> values);

}  // namespace insitu
