// The weights that interpolate points from the means of cells. The CPU and the GPU run this same code.
#pragma once

#include "codec/quality/scalar_math.hpp"

namespace insitu {

// A tile group is coded on cells of up to 2^kMaxReduction points along each axis.
constexpr int kMaxReduction = 3;

constexpr int kTapCount = 7;

// The first of the cells that a point is interpolated from, and their weights.
struct Taps {
  Index first_cell;
  int count;
  std::array<float, kTapCount> weights{};

  // Interpolates along an axis other than the last. `x` points to the first cell, and cells lie `stride` apart.
  template <class Stride>
  INSITU_SHARED float combine(const float* x, Stride stride) const {
    const Stride last_stride = count == kTapCount ? stride : 0;  // missing taps have the weight 0
    float sum = weights[0] * x[0];
    INSITU_UNROLL
    for (int tap = 1; tap < kTapCount - 2; ++tap) sum = __builtin_fmaf(weights[tap], x[tap * stride], sum);
    sum = __builtin_fmaf(weights[5], x[4 * stride + last_stride], sum);
    return __builtin_fmaf(weights[6], x[4 * stride + 2 * last_stride], sum);
  }
};

// Returns the taps of each point of an axis of `length` points, with `cell_edge` points in a cell.
std::vector<Taps> compute_taps(Index length, Index cell_edge);

}  // namespace insitu
