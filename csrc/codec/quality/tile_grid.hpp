// The partition of a block into tile groups, which are coded independently. See docs/quality-codec.md.
#pragma once

#include "core/geometry.hpp"

namespace insitu {

constexpr Index kMaxTileGroupSize = 1 << 18;

// Tile groups are indexed in C order, and their boxes are in the block's indices.
class TileGrid {
 public:
  explicit TileGrid(const Extent& extent) : extent_(extent) {
    Extent edges = extent;
    while (get_volume(edges) > kMaxTileGroupSize) {
      const int axis = std::ranges::max_element(edges) - edges.begin();
      edges[axis] = ceil_div(extent[axis], ++counts_[axis]);
    }
    for (int axis = 0; axis < 3; ++axis) counts_[axis] = ceil_div(extent[axis], edges[axis]);
  }

  Index get_count() const { return get_volume(counts_); }
  Index get_count(int axis) const { return counts_[axis]; }
  // Returns the first point of the tile groups at `position` along `axis`.
  Index get_boundary(int axis, Index position) const { return position * extent_[axis] / counts_[axis]; }

  Box get_box(Index group) const {
    Box box;
    for (const int axis : {2, 1, 0}) {
      const Index position = group % counts_[axis];
      box[axis] = {get_boundary(axis, position), get_boundary(axis, position + 1)};
      group /= counts_[axis];
    }
    return box;
  }

  // Returns the tile groups that overlap `box`, which lies within the block and is not empty.
  std::vector<Index> list_overlapping(const Box& box) const {
    Box positions;
    for (int axis = 0; axis < 3; ++axis) {
      const auto get_position = [&](Index point) { return ((point + 1) * counts_[axis] - 1) / extent_[axis]; };
      positions[axis] = {get_position(box[axis].begin), get_position(box[axis].end - 1) + 1};
    }
    std::vector<Index> groups;
    for_each_index(positions,
                   [&](Index i, Index j, Index k) { groups.push_back((i * counts_[1] + j) * counts_[2] + k); });
    return groups;
  }

 private:
  Extent extent_;
  Extent counts_{1, 1, 1};
};

// Returns the intersection of `first` and `second`.
constexpr Box intersect_boxes(const Box& first, const Box& second) {
  return {first[0] & second[0], first[1] & second[1], first[2] & second[2]};
}

// Returns `box` in indices that count from the first point of `outer`.
constexpr Box get_relative_box(Box box, const Box& outer) {
  for (int axis = 0; axis < 3; ++axis)
    box[axis] = {box[axis].begin - outer[axis].begin, box[axis].end - outer[axis].begin};
  return box;
}

}  // namespace insitu
