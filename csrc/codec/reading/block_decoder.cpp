#include "codec/reading/block_decoder.hpp"

#include "codec/reading/record_fields.hpp"
#include "format/repeat_record.hpp"
#include "kernels/byte_shuffle.hpp"

namespace insitu {
namespace {

// Returns roughly how many bytes the codec of `field` keeps between steps, in a block with `axes`.
size_t estimate_history_size(const StoredField& field, const Axes& axes) {
  constexpr Index kModelBytes = 1 << 16;
  constexpr Index kBytesPerCodedValue = 8;
  if (!field.has_block_data()) return 0;
  if (field.mode == FieldMode::coarse)
    return kModelBytes + kBytesPerCodedValue * get_volume(get_coarse_extent(axes, Filter::mean));
  if (field.mode != FieldMode::bounded && field.mode != FieldMode::logarithmic) return 0;
  return kModelBytes + kBytesPerCodedValue * get_volume(get_block_extent(axes));
}

}  // namespace

std::shared_ptr<DecodedBlock> BlockDecoder::decode(const RecordFields& fields, bool keeps_result) {
  const Record& record = fields.record;
  const Layout& layout = record.layout;
  if (!sequence_.begin_record(record, fields.needs_block_history())) field_states_.clear();
  auto block = std::make_shared<DecodedBlock>();
  block->layout = layout;
  history_byte_count_ = 0;
  if (keeps_result && record.has_section(SectionTag::values)) {
    block->values = ValueBuffer(layout.size() * layout.type.size);
    unshuffle_bytes(get_stored_values(record), layout.type.size, block->values.data.get());
  }
  SectionReaders sections(record);
  for (const StoredField& field : fields.fields)
    decode_field(field, sections, keeps_result ? DecodeMode::materialize : DecodeMode::state_only, *block);
  sequence_.finish_record(record);
  return keeps_result ? block : nullptr;
}

void BlockDecoder::decode_field(const StoredField& stored, SectionReaders& sections, DecodeMode decode_mode,
                                DecodedBlock& block) {
  const Axes axes = block.layout.get_axes();
  FieldState& state = field_states_[stored.header.field_index];
  DecodedField& field = block.fields[stored.header.field_index];
  ByteReader masked_values_in{stored.block_masked_values.load()};
  field.mode = stored.mode;
  field.is_tiled = stored.is_tiled();
  field.metadata = state.mask_coders.read(stored.header, stored.mode, axes, block.layout.type, masked_values_in,
                                          sections.get_reader(SectionTag::constant_regions));
  const Bitmask& mask = field.metadata.masked_values.mask;
  history_byte_count_ += sizeof state + estimate_history_size(stored, axes) + get_mask_byte_count(mask);
  if (stored.has_block_data()) {
    if (!state.decoder || state.mode != stored.mode) state.decoder = make_field_decoder(stored.mode);
    state.mode = stored.mode;
    state.decoder->decode(sections, {stored, block, field, state.mask_coders, decode_mode});
  } else {
    state.decoder.reset();
  }
  if (mask && decode_mode == DecodeMode::materialize && !field.values.data)
    field.inlier_counts = count_inliers(mask, axes, block.layout.filter);
}

}  // namespace insitu
