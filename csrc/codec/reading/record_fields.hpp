// Locates the data of each field and tile group in a record. It needs no earlier record, and decodes nothing.
#pragma once

#include "codec/modes/levels.hpp"
#include "codec/quality/quality_decoder.hpp"
#include "format/field_coding.hpp"

namespace insitu {

struct StoredField {
  FieldHeader header;
  FieldMode mode;
  LazyReader block_masked_values = {};  // Unless the mode has tile groups.
  std::optional<TiledMaskedValues> tiled_masked_values = {};
  std::optional<StoredLevels> levels = {};
  std::optional<TileTable> tiles = {};  // Of the values or the levels, if they are in the quality codec.

  // Returns whether a TileGroupDecoder is needed for its values, besides the BlockDecoder.
  bool is_tiled() const { return tiles || levels || tiled_masked_values; }
  // Returns whether the BlockDecoder runs a FieldDecoder for it.
  bool has_block_data() const;
};

class RecordFields {
 public:
  // `record` must outlive this object. Throws CorruptRecordError.
  explicit RecordFields(const Record& record);

  // Returns the field `field_index`, or null if the block lacks it or is stored as plain values.
  const StoredField* find_field(Index field_index) const;
  // Returns whether the BlockDecoder needs the records back to the keyframe.
  bool needs_block_history() const;
  // Appends the record's bytes that the BlockDecoder reads to `ranges`, for Record::fetch.
  void list_block_ranges(std::vector<ByteSpan>& ranges) const;
  // The same for the tile group `group` of the field `field_index`.
  void list_tile_group_ranges(Index field_index, Index group, std::vector<ByteSpan>& ranges) const;

  const Record& record;
  std::optional<TileGrid> grid;     // If any field is tiled.
  std::vector<StoredField> fields;  // By ascending field index. Empty for plain values.
};

}  // namespace insitu
