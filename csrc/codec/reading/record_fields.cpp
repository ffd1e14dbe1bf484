#include "codec/reading/record_fields.hpp"

#include "codec/field_codec.hpp"

namespace insitu {

bool StoredField::has_block_data() const {
  if (has_tile_groups(mode)) return levels && levels->header.codec == LevelCodec::predictive;
  return has_codec_data(mode, header);
}

RecordFields::RecordFields(const Record& record) : record(record) {
  if (record.has_section(SectionTag::values)) return;
  const Layout& layout = record.layout;
  const Extent extent = get_block_extent(layout.get_axes());
  const std::vector<FieldHeader> headers = FieldHeader::read_all(record);
  const std::vector<FieldCoding> codings = read_codings(record);
  LazyReader masked_values_in = record.open_section(SectionTag::masked_values);
  LazyReader quality_in = record.open_section(SectionTag::quality);
  LazyReader logarithmic_in = record.open_section(SectionTag::logarithmic);
  for (size_t position = 0; position < headers.size(); ++position) {
    const FieldHeader& header = headers[position];
    fields.push_back({header, codings[position].mode});
    StoredField& field = fields.back();
    if (!has_tile_groups(field.mode)) {
      LazyReader start = masked_values_in;
      if (header.has_mask) MaskedValues::read_runs_only(masked_values_in, extent, layout.type.size);
      field.block_masked_values = start.split(start.get_size() - masked_values_in.get_size());
      continue;
    }
    if (!grid) grid.emplace(extent);
    if (header.has_mask) field.tiled_masked_values.emplace(masked_values_in, extent, layout.type.size);
    if (!has_codec_data(field.mode, header)) continue;
    if (field.mode == FieldMode::quality) {
      field.tiles.emplace(quality_in.split_length_prefixed(), grid->get_count(), header.range);
      continue;
    }
    const StoredLevels& levels = field.levels.emplace(logarithmic_in, layout.type, grid->get_count());
    if (levels.header.codec == LevelCodec::quality)
      field.tiles.emplace(levels.payload, grid->get_count(), levels.header.levels);
  }
}

const StoredField* RecordFields::find_field(Index field_index) const {
  const auto get_index = [](const StoredField& field) { return field.header.field_index; };
  const auto field = std::ranges::lower_bound(fields, field_index, {}, get_index);
  return field != fields.end() && get_index(*field) == field_index ? &*field : nullptr;
}

bool RecordFields::needs_block_history() const {
  return std::ranges::any_of(fields, [](const StoredField& field) {
    const bool is_predicted =
        field.mode == FieldMode::coarse || field.mode == FieldMode::bounded || field.mode == FieldMode::logarithmic;
    return (is_predicted && field.has_block_data()) || field.block_masked_values.get_size() > 0 ||
           field.header.constant_region_count > 0;
  });
}

void RecordFields::list_block_ranges(std::vector<ByteSpan>& ranges) const {
  for (const StoredField& field : fields) {
    ranges.push_back(field.block_masked_values.get_range());
    if (field.levels && field.has_block_data()) ranges.push_back(field.levels->payload.get_range());
  }
}

void RecordFields::list_tile_group_ranges(Index field_index, Index group, std::vector<ByteSpan>& ranges) const {
  const StoredField* field = find_field(field_index);
  if (!field) return;
  const auto add_mask = [&](const TiledMask& mask) {
    if (mask.streams.contains(group)) ranges.push_back(mask.streams.at(group).get_range());
  };
  if (field->tiles && group < grid->get_count()) ranges.push_back(field->tiles->payloads.at(group).get_range());
  if (field->tiled_masked_values) add_mask(field->tiled_masked_values->mask);
  if (field->levels && field->levels->zeros) add_mask(*field->levels->zeros);
  if (field->levels && field->levels->signs) add_mask(*field->levels->signs);
}

}  // namespace insitu
