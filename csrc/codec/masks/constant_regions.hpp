// Coarse cells in which a field is constant, such as the zeros around a plume. They are reconstructed exactly.
#pragma once

#include "core/bitmask.hpp"
#include "kernels/field_source.hpp"

namespace insitu {

struct ConstantRegion {
  double value;
  Bitmask cells;  // The block's cells, under the mean filter, whose inliers all equal `value`.
};

// Returns the regions of zero, of the most frequent other constant, and of constants that fill 1/32 of the cells,
// sorted by value. `statistics` describes a block of `coarse_extent` cells.
template <class T>
std::vector<ConstantRegion> find_constant_regions(const FieldStatistics<T>& statistics, const Extent& coarse_extent);

// Writes `regions` into `values`, which holds `box` of the block with `axes`. With a `replacement`, it writes
// that instead of their values.
template <class T>
void fill_constant_regions(const std::vector<ConstantRegion>& regions, const Axes& axes, View<T> values, const Box& box,
                           std::optional<double> replacement = {});

}  // namespace insitu
