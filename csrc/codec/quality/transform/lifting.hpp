// The constants of the CDF 9/7 wavelet. The CPU and the GPU run this same code.
#pragma once

#include "core/geometry.hpp"

namespace insitu {

constexpr float kLowGain = 1.149604399f;
constexpr float kHighGain = 0.8698644516f;

// The weight of lifting pass 0 to 3, of which the even ones update the high-pass half. The gains are applied before the
// lifting, so the weights are scaled to match.
constexpr float get_lifting_weight(int pass) {
  constexpr float kWeights[] = {-1.586134342f, -0.05298011857f, 0.8829110755f, 0.4435068520f};
  return kWeights[pass] * (pass % 2 == 0 ? kHighGain / kLowGain : kLowGain / kHighGain);
}

// Returns `extent` with `axis` cut to its low-pass or high-pass half. The low-pass half is the longer.
constexpr Extent get_half_extent(Extent extent, int axis, bool is_high) {
  extent[axis] = (extent[axis] + !is_high) / 2;
  return extent;
}

}  // namespace insitu
