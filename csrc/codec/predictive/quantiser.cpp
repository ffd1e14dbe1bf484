#include "codec/predictive/quantiser.hpp"

namespace insitu {
namespace {

// The maximum distance from the range's midpoint, in quantiser steps, for each working type.
constexpr double kMaxFloat32Radius = 0x1p15;
constexpr double kMaxFloat64Radius = 0x1p46;

// The maximum fraction of the bound that rounding errors may take, for each working type.
constexpr double kFloat32RoundingDivisor = 48;
constexpr double kMaxFloat64RoundingFraction = 0.75;

// Returns whether scaling by `step` neither overflows nor underflows with float32 as the working type.
bool can_scale_in_float32(double step, double radius, size_t value_size) {
  return value_size == sizeof(double) || (0x1p-100 < step && radius < 0x1p100);
}

}  // namespace

// With u the unit roundoff of the working type, the traversal and the two scalings add less than 16 u times the range's
// radius, and u times the largest value. Rounding to the output type adds half a unit in its last place, and moving a
// value off the fill value a whole one. Subnormals may be flushed to zero.
std::optional<Quantiser> Quantiser::find_for_bound(double bound, Range range, ScalarType type) {
  return dispatch_float_type(type, [&]<class T>(T) -> std::optional<Quantiser> {
    const double max_magnitude = std::max(-range.low, range.high);
    const double radius = range.get_width() / 2;
    const double max_error = std::min(bound, radius) * kBoundSafetyFactor;
    const double output_error =
        2 * std::numeric_limits<T>::epsilon() * max_magnitude + 2.0 * std::numeric_limits<T>::min();

    const double float32_error = 0x1p-20 * radius + output_error;
    if (can_scale_in_float32(max_error, radius, sizeof(T)) && float32_error < max_error / kFloat32RoundingDivisor)
      return Quantiser{2 * (max_error - float32_error), false};
    const double float64_error = 0x1p-49 * radius + 0.75 * output_error;
    if (float64_error < max_error * kMaxFloat64RoundingFraction &&
        radius < kMaxFloat64Radius * (max_error - float64_error))
      return Quantiser{2 * (max_error - float64_error), true};
    return std::nullopt;
  });
}

void Quantiser::check_range(Range range, size_t value_size) const {
  const double radius = range.get_width() / 2;
  const bool can_scale = uses_float64 || can_scale_in_float32(step, radius, value_size);
  const double max_radius = uses_float64 ? kMaxFloat64Radius : kMaxFloat32Radius;
  if (!(can_scale && step <= 2 * radius && radius <= max_radius * step))
    throw CorruptRecordError(
        concat("quantiser step ", step, " is invalid for range [", range.low, ", ", range.high, "]"));
}

}  // namespace insitu
