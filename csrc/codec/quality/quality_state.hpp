// What the quality codec's encoder and decoder both hold for one field of a block. See docs/quality-codec.md.
#pragma once

#include "codec/quality/tile_grid.hpp"
#include "codec/quality/tile_payload.hpp"

namespace insitu {

// Cuts a block of `extent` into the tile groups that are coded independently, in C order.
std::vector<Box> split_into_tile_groups(const Extent& extent);

// The first byte of a field's payload.
enum QualityFlag : std::uint8_t { kResets = 1, kHasCorrections = 2 };

constexpr double kMaxMagnitude = 64;  // of a normalised value

struct QualityState {
  // Starts again from a signal within `range`.
  void reset(const Extent& extent, Range range);
  OutputSettings get_output_settings(Range range, float correction_step) const;

  Normalization normalization;
  std::vector<Box> boxes;
  std::vector<TileHistory> histories;
};

}  // namespace insitu
