#include "codec/quality/quality_state.hpp"

namespace insitu {

std::vector<Box> split_into_tile_groups(const Extent& extent) {
  const TileGrid grid(extent);
  std::vector<Box> boxes;
  for (Index group = 0; group < grid.get_count(); ++group) boxes.push_back(grid.get_box(group));
  return boxes;
}

void QualityState::reset(const Extent& extent, Range range) {
  normalization = Normalization::for_range(range);
  if (boxes.empty()) {
    boxes = split_into_tile_groups(extent);
    for (const Box& box : boxes) histories.emplace_back(get_extent(box));
  }
  for (TileHistory& history : histories) history.reset();
}

OutputSettings QualityState::get_output_settings(Range range, float correction_step) const {
  const auto normalize = [&](double value) {
    return float(std::clamp(normalization.normalize(value), -kMaxMagnitude, kMaxMagnitude));
  };
  return {{normalize(range.low), normalize(range.high)}, correction_step};
}

}  // namespace insitu
