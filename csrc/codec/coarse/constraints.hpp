// Projects a generator's output onto what a record stores: the range, each cell's mean and the block's sum.
#pragma once

#include <map>

#include "codec/masks/field_metadata.hpp"

namespace insitu {

// Clips the decoded `cell_means` of a block with `axes` and `filter` to the range in `metadata`, and sets those in
// constant regions. With `conserve_sum`, it then shifts the others so that the block has the mean in its header.
void constrain_cell_means(const FieldMetadata& metadata, const Axes& axes, Filter filter, bool conserve_sum,
                          std::vector<double>& cell_means);

// The cells that span several blocks. Each block's partial mean is quantised separately, so constraining each part to
// its own mean would leave a seam. Instead all parts get a common shift, unless that would leave a block's range.
class PartialCellSums {
 public:
  // Adds the partial cells in `values`, which holds `box` of a block with `metadata`, `axes` and `cell_means`. Call it
  // for all blocks before any is constrained.
  template <class T>
  void add_block(const FieldMetadata& metadata, const Axes& axes, const double* cell_means, View<T> values,
                 const Box& box);
  // Returns the shift that gives `global_cell` its mean, if every block's range allows it.
  std::optional<double> find_common_shift(const Extent& global_cell) const;

 private:
  struct Cell {
    double sum_deficit = 0;  // The stored sum minus the reconstruction's.
    double point_count = 0;
    Range allowed_shifts{-INFINITY, INFINITY};
  };
  std::map<Extent, Cell> cells_;
};

// Clips `values`, which holds `box` of a block with `axes`, to the range in `metadata`, and restores the exact values.
// Unless `cell_means` is null, `box` consists of whole cells of the block, and each is shifted to its mean.
template <class T>
void constrain_values(const FieldMetadata& metadata, const Axes& axes, const double* cell_means,
                      const PartialCellSums& partial_cell_sums, View<T> values, const Box& box);

}  // namespace insitu
