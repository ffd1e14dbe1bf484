// The hash of RowSketch. The CPU and the GPU run this same code.
#pragma once

#include "core/hash.hpp"

namespace insitu {

// A row is cut into segments of this many points. The hash of its seed plus a segment's first column has the points'
// signs in its low half, and the first point's sum in its high half.
constexpr Index kSketchSegmentLength = 32;

// Returns the seed of the row whose first point is at `first` in its tile group.
constexpr std::uint64_t get_sketch_row_seed(std::uint64_t seed, const Extent& first) {
  for (const Index position : first) seed = hash_splitmix64(seed) + position;
  return hash_splitmix64(seed);
}

}  // namespace insitu
