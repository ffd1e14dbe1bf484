// Maps between a field's values, normalised values and the output. The CPU and the GPU run this same code.
#pragma once

#include "codec/quality/scalar_math.hpp"

namespace insitu {

// A normalised value v stands for offset + unit * v.
struct Normalization {
  double offset = 0;
  double unit = 1;  // a power of two

  // The offset is a float32 if one lies within `range`, so that float32 values need no wider arithmetic.
  static Normalization for_range(Range range) {
    const double rounded = float(std::clamp(range.get_midpoint(), -0x1.fffffep127, 0x1.fffffep127));
    const bool is_inside = range.low <= rounded && rounded <= range.high;
    return {is_inside ? rounded : range.get_midpoint(), std::ldexp(1.0, std::ilogb(range.get_width()) + 1)};
  }
  double normalize(double value) const { return (value - offset) / unit; }
};

// The range that decoded values are clipped to, and the correction that then restores their sum.
struct OutputMap {
  static constexpr float kCorrectionUnit = 0x1p-26f;

  float low;
  float high;
  // Each value moves by this fraction of its distance to `high`, or to `low` if it is negative.
  std::int32_t sum_correction = 0;

  INSITU_SHARED float clip(float value) const { return clamp_value(value, low, high); }
  INSITU_SHARED float get_fraction() const { return float(std::abs(sum_correction)) * kCorrectionUnit; }
  INSITU_SHARED float get_attractor() const { return sum_correction < 0 ? low : high; }
  INSITU_SHARED float apply(float value) const {
    return clip(value) + get_fraction() * (get_attractor() - clip(value));
  }
};

// How decoded values become the output.
struct OutputSettings {
  OutputMap map;
  // Under a pointwise bound, the output adds this times an even multiple at each point. It is 0 otherwise, and the
  // sum is corrected instead.
  float correction_step;
};

}  // namespace insitu
