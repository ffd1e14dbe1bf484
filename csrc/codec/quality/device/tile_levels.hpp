// Converts between a tile group's values and the logarithmic mode's levels.
#pragma once

#include "codec/quality/device/field_job.hpp"

namespace insitu::device {

// Returns the caller's value at `index` of the tile group with `origin` and `extent`.
INSITU_SHARED double read_value(const FieldInput& input, const Extent& origin, const Shape& extent, int index) {
  const Shape point = get_position(extent, index);
  Index offset = 0;
  for (int axis = 0; axis < 3; ++axis) offset += (origin[axis] + point[axis]) * input.stride[axis];
  return input.is_double ? static_cast<const double*>(input.values)[offset]
                         : static_cast<const float*>(input.values)[offset];
}

// Writes the normalised levels of `tile` to `truth`.
template <class Executor>
INSITU_KERNEL void load_levels(Executor executor, const FieldInput& input, const TilePlan& tile, float* truth) {
  executor.for_each(get_size(tile.extent), [&input, &tile, truth](int index) {
    const double magnitude =
        std::max(std::abs(read_value(input, tile.origin, tile.extent, index)), input.level_map->floor);
    truth[index] =
        (input.level_map->compander.get_level(magnitude) - input.normalization.offset) / input.normalization.unit;
  });
}

// Replaces the levels of `tile` in `truth` and `decoded` by the values that they stand for, in LevelMap::get_unit().
template <class Executor>
INSITU_KERNEL void expand_levels(Executor executor, const FieldInput& input, const TilePlan& tile, float* truth,
                                 float* decoded) {
  executor.for_each(get_size(tile.extent), [&input, &tile, truth, decoded](int index) {
    const LevelMap& map = *input.level_map;
    const double value = read_value(input, tile.origin, tile.extent, index);
    double result = value;
    if (truth[index] == truth[index]) {
      const double level = input.normalization.offset + input.normalization.unit * decoded[index];
      const double magnitude =
          std::max(map.min_magnitude, map.compander.get_magnitude(std::clamp(level, map.levels.low, map.levels.high)));
      result = std::clamp(value < 0 ? -magnitude : magnitude, map.inlier_filter.low, map.inlier_filter.high);
    }
    truth[index] = map.inlier_filter(value) ? float(value / map.get_unit()) : kExempt;
    decoded[index] = (input.is_double ? result : float(result)) / map.get_unit();
  });
}

}  // namespace insitu::device
