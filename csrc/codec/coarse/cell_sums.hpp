// Joins the partial cell means of blocks and tile groups into the means of whole coarse cells.
#pragma once

#include "codec/reading/field_part.hpp"
#include "core/missing_values.hpp"

namespace insitu {

struct CellSums {
  Box cells;  // In the global coarse grid. Both views hold them.
  View<double> sums;
  View<double> weights;

  // Adds each cell mean of `part` to `sums`, weighted by the fraction of a whole cell that its inliers make up, and
  // adds that weight to `weights`. With `include_outliers`, the means cover all points that are valid by `rule`.
  void add_part(const FieldPart& part, const MissingRule& rule, bool include_outliers) const;
};

}  // namespace insitu
