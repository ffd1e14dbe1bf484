#include "codec/sampling/tile_sampling.hpp"

#include <cmath>

#include "core/hash.hpp"

namespace insitu {
namespace {

// A step samples kSampleTilesPerStep tiles, within these fractions of the grid.
constexpr double kSampleTilesPerStep = 3;
constexpr double kMinSampleFraction = 0.0002;
constexpr double kMaxSampleFraction = 0.01;
constexpr double kLowDimensionRate = 2.5;    // With fewer than three axes, tiles are cheap.
constexpr double kExtraFirstStepBudget = 3;  // In steps at the full rate.
constexpr double kFullRateStepCount = 128;   // After these, the rate falls as 1 / sqrt(step).

constexpr Index kMaxFullySketchedPoints = 1 << 19;  // The sketch of a larger grid covers half as many points.
constexpr double kMinSketchedFraction = 0.0002;

// Returns the sampling budget that is spent before `step`, in steps at the full rate.
double get_cumulative_budget(Index step) {
  if (step == 0) return 0;
  return kExtraFirstStepBudget +
         (step <= kFullRateStepCount ? step : 2 * std::sqrt(kFullRateStepCount * step) - kFullRateStepCount);
}

int count_dimensions(const Axes& axes) {
  return std::ranges::count_if(axes, [](const Axis& axis) { return axis.length > 1; });
}

Index count_global_points(const Axes& axes) { return axes[0].length * axes[1].length * axes[2].length; }

}  // namespace

Tiling make_sample_tiling(const Axes& axes) {
  const int dimension_count = count_dimensions(axes);
  const Index edge_points = dimension_count == 3 ? 16 : dimension_count == 2 ? 32 : 128;
  const Index max_edge_cells = dimension_count == 3 ? 8 : 32;
  Tiling tiling{axes, {}};
  for (int axis = 0; axis < 3; ++axis) {
    const Index edge_cells = std::clamp<Index>(edge_points / axes[axis].scale, 2, max_edge_cells);
    tiling.cells_per_tile[axis] = std::min(edge_cells, axes[axis].get_cell_count());
  }
  return tiling;
}

Tiling make_sketch_tiling(const Axes& axes) {
  const int dimension_count = count_dimensions(axes);
  const Index edge_points = dimension_count == 3 ? 32 : dimension_count == 2 ? 128 : 16384;
  const bool is_single_tile = count_global_points(axes) <= kMaxFullySketchedPoints;
  Tiling tiling{axes, {}};
  for (int axis = 0; axis < 3; ++axis) {
    tiling.cells_per_tile[axis] =
        is_single_tile ? axes[axis].get_cell_count() : ceil_div(edge_points, axes[axis].scale);
  }
  return tiling;
}

Extent Tiling::get_tile_counts() const {
  Extent counts;
  for (int axis = 0; axis < 3; ++axis) counts[axis] = ceil_div(axes[axis].get_cell_count(), cells_per_tile[axis]);
  return counts;
}

// Returns the axis whose cells are the tiles.
Axis Tiling::get_tile_axis(int axis) const {
  return {axes[axis].length, cells_per_tile[axis] * axes[axis].scale, axes[axis].block};
}

Box Tiling::get_tile_box(Index tile_index) const {
  const Extent counts = get_tile_counts();
  Box box;
  for (int axis = 2; axis >= 0; --axis) {
    box[axis] = get_tile_axis(axis).get_partial_cell(tile_index % counts[axis], Filter::mean);
    tile_index /= counts[axis];
  }
  return box;
}

// Consecutive steps take consecutive hash intervals, which spreads the samples evenly in space and time.
std::vector<Index> Tiling::select_sample_tiles(Index step, Index field_index) const {
  const double rate = count_dimensions(axes) == 3 ? 1 : kLowDimensionRate;
  const double fraction =
      rate * std::clamp(kSampleTilesPerStep / get_volume(get_tile_counts()), kMinSampleFraction, kMaxSampleFraction);
  const auto get_hash_offset = [&](Index at_step) {
    return std::uint32_t(std::uint64_t(get_cumulative_budget(at_step) * fraction * 0x1p32));
  };
  const std::uint32_t hash_begin = get_hash_offset(step);
  return select_tiles(hash_begin, std::uint32_t(get_hash_offset(step + 1) - hash_begin), field_index);
}

double Tiling::get_sketched_fraction() const {
  const Index point_count = count_global_points(axes);
  if (point_count <= kMaxFullySketchedPoints) return 1;
  return std::max(0.5 * kMaxFullySketchedPoints / point_count, kMinSketchedFraction);
}

// The hash interval starts at a pseudorandom offset, so that these tiles are independent of the training samples.
std::vector<Index> Tiling::select_sketch_tiles(Index step, Index field_index) const {
  return select_tiles(hash_splitmix64(step), get_sketched_fraction() * 0x1p32, field_index);
}

std::vector<Index> Tiling::select_tiles(std::uint32_t hash_begin, std::uint64_t hash_count, Index field_index) const {
  const Extent counts = get_tile_counts();
  Box block_tiles;
  for (int axis = 0; axis < 3; ++axis) block_tiles[axis] = get_tile_axis(axis).get_cells(Filter::mean);
  std::vector<Index> tile_indices;
  for_each_index(block_tiles, [&](Index i, Index j, Index k) {
    const std::uint32_t hash = get_low_discrepancy_value(i, 0) + get_low_discrepancy_value(j, 1) +
                               get_low_discrepancy_value(k, 2) + get_low_discrepancy_value(field_index + 1, 3);
    if (std::uint32_t(hash - hash_begin) < hash_count) tile_indices.push_back((i * counts[1] + j) * counts[2] + k);
  });
  return tile_indices;
}

}  // namespace insitu
