// Full-resolution residuals in the cells that a mask's boundary crosses, such as a coastline. A generator sees neither
// the mask nor its effect on the flow, so its error is largest there. The residuals change slowly, so each step codes
// only their difference from the previous step.
#pragma once

#include "entropy/range_coder.hpp"
#include "kernels/field_source.hpp"

namespace insitu {

struct BoundaryResiduals {
  static constexpr double kBlendWeight = 0.8;  // Of the stored value, when it is blended with a generator's.

  std::vector<Index> cells;         // Ascending C-order indices into the block's cells.
  std::vector<Index> cell_offsets;  // Of each cell in `residuals`.
  std::vector<double> residuals;    // Each inlier minus its cell's mean.

  BoundaryResiduals() = default;
  // Selects the cells that lie entirely in the block with `axes`, and hold a point of `mask` and at least two inliers.
  // All residuals are 0.
  BoundaryResiduals(const Bitmask& mask, const Axes& axes);

  // Returns the residuals of `cell`, or null if it has none.
  const double* find_residuals(Index cell) const;
};

class BoundaryResidualCoder {
 public:
  // Codes the residuals of `field` from its `cell_means` along `mask`, with `quantiser_step`. Returns an empty buffer
  // if there are no boundary cells, a quantisation index exceeds kMaxIndex, or the output exceeds `max_bytes`. Coding
  // is then disabled until the next keyframe.
  template <class T>
  Bytes encode(const FieldSource<T>& field, const Bitmask& mask, const T* cell_means, double quantiser_step,
               size_t max_bytes);
  // Decodes `payload` for a block with `mask` and `axes`.
  const BoundaryResiduals& decode(ByteSpan payload, const Bitmask& mask, const Axes& axes);

 private:
  static constexpr int kMaxIndex = 64;
  static constexpr int kMagnitudeContextCount = 8;

  void reset_if_cells_changed(BoundaryResiduals current);
  template <class CodeFlag, class GetIndex>
  void code_indices(double quantiser_step, CodeFlag code_flag, GetIndex get_index);

  BoundaryResiduals decoded_;
  bool is_disabled_ = false;
  std::array<AdaptiveBitModel, 12> nonzero_models_;
  std::array<AdaptiveBitModel, 3> sign_models_;
  std::array<AdaptiveBitModel, kMagnitudeContextCount> magnitude_models_;
  std::vector<bool> was_nonzero_;  // Each point's index at the previous step.
};

}  // namespace insitu
