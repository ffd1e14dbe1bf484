// Decodes one tile group of one field, from the records of its block. Each tile group has its own position in time.
#pragma once

#include "codec/reading/record_fields.hpp"
#include "codec/reading/record_sequence.hpp"

namespace insitu {

// One tile group at one step. Masks and tiles are in its own indices. FieldPart turns it into values.
struct DecodedTileGroup {
  Box box;  // In the block's indices.
  MaskedValues masked_values;
  std::optional<LevelHeader> levels;  // In the logarithmic mode.
  std::optional<QualityTile> tile;    // Of the values or the levels, if they are in the quality codec.

  size_t get_byte_count() const;
};

class TileGroupDecoder {
 public:
  // Decodes the tile group `group` of the field `field_index`. `keeps_innovation` is for the denoising generator.
  TileGroupDecoder(Index field_index, Index group, bool keeps_innovation = false)
      : field_index(field_index), group(group), keeps_innovation_(keeps_innovation) {}

  // Decodes the record of `fields`, which must be a keyframe or follow the last one. Throws CorruptRecordError, which
  // names the tile group. Returns null if the field is not tiled at this step, or unless `keeps_result`.
  std::shared_ptr<DecodedTileGroup> decode(const RecordFields& fields, bool keeps_result);
  size_t get_byte_count() const;

  const Index field_index;
  const Index group;

 private:
  struct State {
    TileMaskDecoder mask_decoder;
    TileMaskDecoder zero_decoder;
    TileMaskDecoder sign_decoder;
    std::unique_ptr<QualityTileDecoder> tile_decoder;
  };

  void decode_field(const StoredField& field, const Extent& extent, DecodedTileGroup* result);

  bool keeps_innovation_;
  RecordSequence sequence_;
  State state_;
};

}  // namespace insitu
