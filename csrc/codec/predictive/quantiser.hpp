// The uniform quantiser of the predictive codec, whose step leaves room for every floating-point rounding error.
#pragma once

#include "core/layout.hpp"

namespace insitu {

struct Quantiser {
  // Errors stay this far under a bound, so that it also holds when a user subtracts in the output type.
  static constexpr double kBoundSafetyFactor = 1 - 0x1p-20;

  double step;
  bool uses_float64;  // The codec's working type. Otherwise it is float32.

  // Returns the quantiser that keeps the absolute `bound` for values of `type` in `range`, or nothing if `bound` is
  // too near their precision.
  static std::optional<Quantiser> find_for_bound(double bound, Range range, ScalarType type);
  // Throws CorruptRecordError unless this quantiser can code values of `value_size` bytes in `range`.
  void check_range(Range range, size_t value_size) const;
};

}  // namespace insitu
