#include "codec/reading/tile_group_decoder.hpp"

namespace insitu {
namespace {

// Returns the global indices of `box` of the block with `layout` as slices, such as "[0:64, 64:128]".
std::string format_global_box(const Box& box, const Layout& layout) {
  const Axes axes = layout.get_axes();
  std::string slices;
  for (size_t axis = 3 - layout.get_spatial_axes().size(); axis < 3; ++axis) {
    const Index start = axes[axis].block.begin;
    slices += concat(slices.empty() ? "[" : ", ", start + box[axis].begin, ":", start + box[axis].end);
  }
  return slices + "]";
}

}  // namespace

size_t DecodedTileGroup::get_byte_count() const {
  size_t byte_count = sizeof *this + masked_values.get_byte_count();
  if (levels) byte_count += get_mask_byte_count(levels->zeros) + get_mask_byte_count(levels->signs);
  if (!tile) return byte_count;
  return byte_count +
         sizeof(float) * (tile->tile.means.size() + tile->tile.corrections.size() + tile->innovation.size());
}

std::shared_ptr<DecodedTileGroup> TileGroupDecoder::decode(const RecordFields& fields, bool keeps_result) {
  const StoredField* field = fields.find_field(field_index);
  const bool is_tiled = field && field->is_tiled();
  if (!sequence_.begin_record(fields.record, is_tiled) || !is_tiled) state_ = {};
  std::shared_ptr<DecodedTileGroup> result;
  if (is_tiled) {
    if (group < 0 || group >= fields.grid->get_count())
      throw CorruptRecordError(concat("tile group ", group, " is not among the block's ", fields.grid->get_count()));
    const Box box = fields.grid->get_box(group);
    if (keeps_result) {
      result = std::make_shared<DecodedTileGroup>();
      result->box = box;
    }
    try {
      decode_field(*field, get_extent(box), result.get());
    } catch (const CorruptRecordError& error) {
      throw_invalid_argument(concat("tile group ", format_global_box(box, fields.record.layout), " of field ",
                                    field_index, ": ", error.what()));
    }
  }
  sequence_.finish_record(fields.record);
  return result;
}

void TileGroupDecoder::decode_field(const StoredField& field, const Extent& extent, DecodedTileGroup* result) {
  const auto& masked_values = field.tiled_masked_values;
  const auto& levels = field.levels;
  const Bitmask& mask = state_.mask_decoder.decode(masked_values ? &masked_values->mask : nullptr, group, extent);
  const Bitmask& zeros = state_.zero_decoder.decode(levels && levels->zeros ? &*levels->zeros : nullptr, group, extent);
  const Bitmask& signs = state_.sign_decoder.decode(levels && levels->signs ? &*levels->signs : nullptr, group, extent);
  if (field.tiles) {
    if (!state_.tile_decoder) state_.tile_decoder = std::make_unique<QualityTileDecoder>(extent);
    state_.tile_decoder->decode(*field.tiles, group, result ? &result->tile.emplace() : nullptr,
                                keeps_innovation_ && !levels);
  } else {
    state_.tile_decoder.reset();
  }
  if (!result) return;
  if (masked_values) result->masked_values = masked_values->select_group(group, mask);
  if (!levels) return;
  result->levels = levels->header;
  result->levels->zeros = zeros;
  result->levels->signs = signs;
}

size_t TileGroupDecoder::get_byte_count() const {
  const size_t tile_bytes =
      state_.tile_decoder ? sizeof(QualityTileDecoder) + state_.tile_decoder->get_byte_count() : 0;
  return sizeof *this + tile_bytes + state_.mask_decoder.get_byte_count() + state_.zero_decoder.get_byte_count() +
         state_.sign_decoder.get_byte_count();
}

}  // namespace insitu
