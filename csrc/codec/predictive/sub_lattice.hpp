// The geometry of multilevel interpolation. Level L of a tile holds every 2^L-th point on each axis.
//
// A level is coded plane by plane. A plane is four sub-lattices, by the parity of a point's row and column:
//
//     0 2 0 2     0  is interpolated between the coarser level's planes, or copied from one
//     1 3 1 3     1  between the rows of 0
//     0 2 0 2     2  between the columns of 0
//     1 3 1 3     3  between the columns of 1
#pragma once

#include <bit>

#include "core/geometry.hpp"

namespace insitu {

constexpr int kMaxLevelCount = 17;
constexpr int kSubLatticeCount = 4;

// The points origin + (0, 2 * spacing * j, 2 * spacing * k) of a tile, stored in rows of `pitch` values.
struct SubLattice {
  Extent origin;
  Index spacing;
  int row_count;
  int column_count;
  int pitch;

  int size() const { return row_count * pitch; }
  bool empty() const { return column_count == 0 || size() == 0; }
};

inline int round_up_to_even(Index count) { return count + count % 2; }

inline int count_levels(const Extent& tile_extent) {
  return std::bit_width(std::uint64_t(std::ranges::max(tile_extent) - 1));
}

inline Extent get_level_extent(const Extent& tile_extent, int level) {
  const Index spacing = Index(1) << level;
  return {ceil_div(tile_extent[0], spacing), ceil_div(tile_extent[1], spacing), ceil_div(tile_extent[2], spacing)};
}

// Returns sub-lattice `lattice_index` of `plane` of `level`, which has `level_extent`.
inline SubLattice get_sub_lattice(const Extent& level_extent, int level, Index plane, int lattice_index) {
  const int row_parity = lattice_index % 2;
  const int column_parity = lattice_index / 2;
  return {.origin = {plane << level, row_parity << level, column_parity << level},
          .spacing = Index(1) << level,
          .row_count = int(level_extent[1] + 1 - row_parity) / 2,
          .column_count = int(level_extent[2] + 1 - column_parity) / 2,
          .pitch = round_up_to_even((level_extent[2] + 1) / 2)};
}

// Returns the number of points that are coded for a tile of `tile_extent`, padding included.
inline Index count_coded_points(const Extent& tile_extent) {
  Index point_count = 0;
  for (int level = 0; level < count_levels(tile_extent); ++level) {
    const Extent extent = get_level_extent(tile_extent, level);
    for (int lattice_index = 0; lattice_index < kSubLatticeCount; ++lattice_index) {
      const SubLattice lattice = get_sub_lattice(extent, level, 0, lattice_index);
      const Index plane_count = lattice_index ? extent[0] : extent[0] / 2;
      if (!lattice.empty()) point_count += plane_count * lattice.size();
    }
  }
  return point_count;
}

// Four neighbours and their weights, which interpolate one midpoint. It is cubic where all four exist.
struct Stencil {
  int indices[4];
  float weights[4];

  // Returns the stencil of the midpoint between value `left` and the next, in a line of `value_count` values.
  static constexpr Stencil make_midpoint(int left, int value_count) {
    const bool has_second_left = left > 0;
    const bool has_right = left + 1 < value_count;
    const bool has_second_right = left + 2 < value_count;
    const auto from_sixteenths = [&](float a, float b, float c, float d) {
      return Stencil{{left - has_second_left, left, left + has_right, left + has_right + has_second_right},
                     {a / 16, b / 16, c / 16, d / 16}};
    };
    if (!has_right) return has_second_left ? from_sixteenths(-8, 24, 0, 0) : from_sixteenths(0, 16, 0, 0);
    if (!has_second_left) return has_second_right ? from_sixteenths(0, 6, 12, -2) : from_sixteenths(0, 8, 8, 0);
    return has_second_right ? from_sixteenths(-1, 9, 9, -1) : from_sixteenths(-2, 12, 6, 0);
  }

  // Interpolates `count` consecutive points into `out`. Neighbours are `stride` apart in `values`.
  template <class W>
  INSITU_INLINE void apply(const W* values, int stride, int count, W* __restrict out) const {
    const W* a = values + indices[0] * stride;
    const W* b = values + indices[1] * stride;
    const W* c = values + indices[2] * stride;
    const W* d = values + indices[3] * stride;
    const W weight_a = weights[0];
    const W weight_b = weights[1];
    const W weight_c = weights[2];
    const W weight_d = weights[3];
    for (int n = 0; n < count; ++n) out[n] = (weight_a * a[n] + weight_d * d[n]) + (weight_b * b[n] + weight_c * c[n]);
  }
};

}  // namespace insitu
