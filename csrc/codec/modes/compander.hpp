// Maps magnitudes to levels, on which a uniform error bound is a relative bound on the magnitudes.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <numbers>
#include <optional>

#include "codec/quality/scalar_math.hpp"

namespace insitu {

// Returns 2^exponent, which must be a normal number.
INSITU_SHARED double get_power_of_two(int exponent) {
  return std::bit_cast<double>(std::int64_t(exponent + 1023) << 52);
}

// Returns 2^exponent within a few units in the last place. Unlike std::exp2, it gives the same bits on every platform.
INSITU_SHARED double compute_exp2(double exponent) {
  constexpr int kTermCount = 13;
  constexpr double kMaxExponent = 1100;
  exponent = exponent > -kMaxExponent ? exponent : -kMaxExponent;
  exponent = exponent < kMaxExponent ? exponent : kMaxExponent;
  const double whole = std::floor(exponent + 0.5);
  const double argument = (exponent - whole) * std::numbers::ln2;
  double sum = 1;
  INSITU_UNROLL
  for (int term = kTermCount; term > 0; --term) sum = 1 + sum * (argument * (1.0 / term));
  // Only the second product can round, so this equals std::ldexp, which does not vectorise.
  const int half = int(whole) >> 1;
  return sum * get_power_of_two(half) * get_power_of_two(int(whole) - half);
}

// Returns the base-2 logarithm of the positive, finite `value` within a few units in the last place. Unlike std::log2,
// it vectorises.
INSITU_SHARED double compute_log2(double value) {
  constexpr int kTermCount = 10;
  constexpr int kSubnormalShift = 54;
  constexpr std::int64_t kSqrtHalfBits = 0x3FE6A09E667F3BCD;
  const bool is_subnormal = value < 0x1p-1022;
  const auto bits = std::bit_cast<std::int64_t>(value * (is_subnormal ? get_power_of_two(kSubnormalShift) : 1));
  const std::int32_t exponent = std::int32_t(std::uint64_t(bits - kSqrtHalfBits) >> 32) >> 20;
  const double mantissa = std::bit_cast<double>(bits - (std::int64_t(exponent) << 52));  // From sqrt(1/2) to sqrt(2).
  const double ratio = (mantissa - 1) / (mantissa + 1);
  double sum = 0;  // The series of atanh(ratio) / ratio.
  INSITU_UNROLL
  for (int term = kTermCount - 1; term >= 0; --term) sum = sum * (ratio * ratio) + 1.0 / (2 * term + 1);
  return (exponent - (is_subnormal ? double(kSubnormalShift) : 0)) + 2 * std::numbers::log2e * ratio * sum;
}

// A level is the base-2 logarithm of its magnitude, up to the knee. Above the knee, it follows the logarithm's tangent,
// so that the absolute error stops growing.
class Compander {
 public:
  static constexpr int kKneeCodesPerOctave = 4;

  explicit Compander(std::optional<int> knee_code)
      : knee_level_(knee_code ? double(*knee_code) / kKneeCodesPerOctave : INFINITY),
        knee_(compute_exp2(knee_level_)) {}

  // Only the encoder calls this, so it need not be reproducible.
  INSITU_SHARED double get_level(double magnitude) const {
    const double logarithm = compute_log2(magnitude);
    const double tangent = knee_level_ + (magnitude / knee_ - 1) * std::numbers::log2e;
    return magnitude <= knee_ ? logarithm : tangent;
  }
  INSITU_SHARED double get_magnitude(double level) const {
    return level <= knee_level_ ? compute_exp2(level) : knee_ * (1 + (level - knee_level_) * std::numbers::ln2);
  }

 private:
  double knee_level_;
  double knee_;
};

}  // namespace insitu
