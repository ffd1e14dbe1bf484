#include "codec/quality/control/distortion_curve.hpp"

#include <ranges>

namespace insitu {

DistortionCurve DistortionCurve::from_residuals(const float* residuals, Index count, float gain,
                                                Index max_sample_count) {
  // Residuals below 2^(1/4) steps become zero. The others are left with this error, in squared steps.
  constexpr double kQuantizedError = 0.42;
  // Primes, so that the sample covers all columns of most subbands.
  constexpr Index kStrides[] = {1, 3, 7, 13, 29, 59};
  const Index stride = *std::ranges::lower_bound(kStrides, std::min<Index>(count * 7 / 8 / max_sample_count + 1, 59));
  std::array<float, kKnotCount> counts{};
  std::array<float, kKnotCount> energies{};
  for (Index i = 0; i < count; i += stride) {
    const float magnitude = std::abs(residuals[i]) * gain;
    const int knot = get_step_code(magnitude) / kCodesPerKnot;
    counts[knot] += 1;
    energies[knot] += magnitude * magnitude;
  }
  DistortionCurve curve;
  double quantized_count = ceil_div(count, stride);
  double zeroed_energy = 0;
  for (int knot = 0; knot < kKnotCount; ++knot) {
    quantized_count -= counts[knot];
    zeroed_energy += energies[knot];
    const double step = get_step(knot * kCodesPerKnot);
    curve.knots_[knot] = stride * (zeroed_energy + kQuantizedError * step * step * quantized_count);
  }
  return curve;
}

double DistortionCurve::evaluate(int step_code) const {
  const int knot = step_code / kCodesPerKnot;
  return std::lerp(knots_[knot], knots_[knot + 1], double(step_code % kCodesPerKnot) / kCodesPerKnot);
}

int DistortionCurve::find_step_code(double squared_error) const {
  const auto codes = std::views::iota(1, kMaxStepCode + 1);
  return std::ranges::partition_point(codes, [&](int code) { return evaluate(code) <= squared_error; }) - codes.begin();
}

DistortionCurve DistortionCurve::adjust(double factor, double offset, int max_step_code) const {
  DistortionCurve curve;
  const double ceiling = evaluate(max_step_code);
  for (int knot = 0; knot < kKnotCount; ++knot) curve.knots_[knot] = std::min(knots_[knot], ceiling) * factor + offset;
  return curve;
}

void DistortionCurve::add(const DistortionCurve& other, double factor) {
  for (int knot = 0; knot < kKnotCount; ++knot) knots_[knot] += factor * other.knots_[knot];
}

}  // namespace insitu
