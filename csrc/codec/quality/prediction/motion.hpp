// Dense optical flow between two decoded steps of a tile group, and warping by it. The decoder repeats the
// estimate, so the flow costs no bytes.
#pragma once

#include "codec/quality/lanes.hpp"

namespace insitu {

// A displacement per step, in points, for each cell of 4 points along every axis.
class FlowField {
 public:
  FlowField() = default;
  explicit FlowField(const Extent& extent);

  bool is_empty() const { return displacements_[0].empty(); }

  // Sets target(x) = source(x - displacement). Both are packed and padded, and may not overlap.
  void warp(const float* source, float* target) const;
  // Returns the flow with every displacement negated, whose warp about undoes this one's.
  FlowField get_reversed() const;
  // One Lucas-Kanade iteration. `warped` is the earlier step after warp(), and `noise` the RMS noise of both.
  void refine(const float* warped, const float* later, float noise);

 private:
  // For each cell, six sums of the structure tensor (zz, zy, zx, yy, yx, xx), and three of gradient times residual.
  static constexpr int kMomentCount = 9;
  using Moments = std::array<Floats, kMomentCount>;

  void sum_moments(const float* warped, const float* later, float noise, Moments& moments) const;
  void warp_axis(int axis, const float* source, float* target) const;

  Extent extent_{};
  Extent cell_counts_{};
  std::array<Floats, 3> displacements_;
};

}  // namespace insitu
