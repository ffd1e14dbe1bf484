#include "codec/reading/decoded_block.hpp"

namespace insitu {

std::vector<TrainingSample> DecodedBlock::decode_samples(const Record& record) const {
  return read_training_samples(record, [&](Index field_index) {
    return fields.contains(field_index) ? &fields.at(field_index).metadata : nullptr;
  });
}

size_t DecodedBlock::get_byte_count() const {
  size_t byte_count = sizeof *this + values.byte_count;
  for (const auto& [field_index, field] : fields) {
    byte_count += sizeof field + field.values.byte_count + field.metadata.masked_values.get_byte_count() +
                  std::span(field.cell_means).size_bytes() + std::span(field.inlier_counts).size_bytes() +
                  std::span(field.metadata.boundary_residuals.residuals).size_bytes();
    for (const ConstantRegion& region : field.metadata.constant_regions)
      byte_count += get_mask_byte_count(region.cells);
  }
  return byte_count;
}

}  // namespace insitu
