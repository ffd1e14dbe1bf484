// Selects the tiles that a run stores as training samples, and those that its error sketch covers.
//
// The selection depends only on the global grid and the step, so the budget is independent of the decomposition.
// Each block stores its part of a selected tile.
#pragma once

#include <vector>

#include "core/geometry.hpp"

namespace insitu {

// Tiles of whole coarse cells, aligned to the global grid and indexed in C order.
struct Tiling {
  Axes axes;
  Extent cells_per_tile;

  Extent get_tile_counts() const;
  // Returns the part of tile `tile_index` that lies in the block, in block coordinates.
  Box get_tile_box(Index tile_index) const;

  // Each returns the indices of the tiles that intersect the block and are selected for `field_index` at `step`.
  std::vector<Index> select_sample_tiles(Index step, Index field_index) const;
  std::vector<Index> select_sketch_tiles(Index step, Index field_index) const;
  // Returns the expected fraction of the global grid that select_sketch_tiles covers.
  double get_sketched_fraction() const;

 private:
  Axis get_tile_axis(int axis) const;
  // Selects tiles whose 32-bit hash is in [hash_begin, hash_begin + hash_count) mod 2^32.
  std::vector<Index> select_tiles(std::uint32_t hash_begin, std::uint64_t hash_count, Index field_index) const;
};

// Each returns the tiling of the global grid that `axes` belong to.
Tiling make_sample_tiling(const Axes& axes);
Tiling make_sketch_tiling(const Axes& axes);

}  // namespace insitu
