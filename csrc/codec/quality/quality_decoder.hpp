// Decodes what QualityEncoder wrote, one tile group at a time.
#pragma once

#include "codec/quality/decoded_tile.hpp"
#include "codec/quality/quality_state.hpp"
#include "format/record_body.hpp"

namespace insitu {

// The start of one field's payload, which locates the payloads of its tile groups.
struct TileTable {
  // Reads it from `in`, for a field of `group_count` tile groups whose values lie within `value_range`.
  TileTable(LazyReader in, Index group_count, Range value_range);

  Range range;
  bool resets;
  float correction_step;
  std::vector<LazyReader> payloads;
};

// One tile group at one step, before upsampling.
struct QualityTile {
  DecodedTile tile;
  Normalization normalization;
  Range range;
  TileHeader header;
  Floats innovation;  // If requested: the cell means of what the prediction missed. Empty without a prediction.

  // Returns the quantiser's step in the field's units, or 0 if the tile group has no data.
  double get_quantiser_step() const { return tile.means.empty() ? 0 : get_step(header.step_code) * normalization.unit; }
  // Writes the upsampled innovation, which must not be empty, to `out`. It is in normalised units.
  void write_innovation(View<float> out) const;

  // Writes `box`, in the tile group's indices, to `out`.
  template <class T>
  void write_values(const Box& box, View<T> out) const {
    write_tile(tile, normalization, range, box, out);
  }
};

// Decodes one tile group, step after step.
class QualityTileDecoder {
 public:
  explicit QualityTileDecoder(const Extent& extent) : history_(extent) {}

  // Decodes the tile group `group` of `table` into `result`. If that is null, it only advances the history.
  void decode(const TileTable& table, Index group, QualityTile* result, bool keeps_innovation = false);
  size_t get_byte_count() const { return history_.get_byte_count(); }

 private:
  TileHistory history_;
  std::optional<Normalization> normalization_;
};

}  // namespace insitu
