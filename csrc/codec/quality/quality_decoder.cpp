#include "codec/quality/quality_decoder.hpp"

namespace insitu {

TileTable::TileTable(LazyReader in, Index group_count, Range value_range) : range(value_range) {
  const int flags = in.read_varint("quality flags", kResets | kHasCorrections);
  resets = flags & kResets;
  correction_step = flags & kHasCorrections ? get_step(in.read_varint("correction step code", kMaxStepCode)) : 0;
  // Each tile group but one has a size, which limits what a corrupt extent can allocate.
  if (group_count - 1 > in.get_size())
    throw CorruptRecordError(concat(in.get_size(), " bytes cannot hold ", group_count, " tile groups"));
  std::vector<Index> sizes(group_count - 1);
  for (Index& size : sizes) size = in.read_varint("tile group size");
  payloads.reserve(group_count);
  for (const Index size : sizes) payloads.push_back(in.split(size));
  payloads.push_back(in);
}

void QualityTile::write_innovation(View<float> out) const {
  constexpr float kLimit = 4 * kMaxMagnitude;
  const DecodedTile unclipped{tile.extent, tile.cell_edges, innovation, {{-kLimit, kLimit}, 0}, {}};
  write_tile(unclipped, {}, {-kLimit, kLimit}, make_box(tile.extent), out);
}

void QualityTileDecoder::decode(const TileTable& table, Index group, QualityTile* result, bool keeps_innovation) {
  if (table.resets) {
    normalization_ = Normalization::for_range(table.range);
    history_.reset();
  }
  if (!normalization_) throw CorruptRecordError("the step that predicts a field is missing");
  QualityState state;
  state.normalization = *normalization_;
  decode_tile(table.payloads.at(group).load(), history_, state.get_output_settings(table.range, table.correction_step),
              result ? &result->tile : nullptr, result && keeps_innovation ? &result->innovation : nullptr);
  if (!result) return;
  result->normalization = *normalization_;
  result->range = table.range;
  result->header = history_.header;
}

}  // namespace insitu
