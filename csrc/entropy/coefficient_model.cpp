// The tables are part of the format, so they use only operations that IEEE 754 rounds correctly.
#include "entropy/coefficient_model.hpp"

#include <array>
#include <cmath>
#include <vector>

namespace insitu::coefficient_model {
namespace {

// The modelled dead-zone quantiser rounds a magnitude x to floor(x + kRoundingOffset).
constexpr double kRoundingOffset = 0.40625;

// A context's distribution has the mean magnitude kMeanSlope * expected_magnitude + kMeanIntercept.
constexpr double kMeanSlope = 0.9375;
constexpr double kMeanIntercept = 0x1p-10;

// Returns P(|X| > x) for Student's t with eight degrees of freedom, where `x` is in units of its scale times sqrt(8).
double compute_tail_probability(double x) {
  const double secant_squared = 1 + x * x;
  const double cosine_squared = 1 / secant_squared;
  const double series = 1 + cosine_squared * (0.5 + cosine_squared * (0.375 + cosine_squared * 0.3125));
  return 1 - x / std::sqrt(secant_squared) * series;
}

// Returns the probability of each bucket after dead-zone quantisation of that distribution with `scale`.
std::array<double, kBucketCount> compute_bucket_probabilities(double scale) {
  std::array<double, kBucketCount> probabilities;
  double tail = 1;
  for (int bucket = 0; bucket < kBucketCount; ++bucket) {
    const double next_tail = compute_tail_probability((get_bucket_start(bucket + 1) - kRoundingOffset) / scale);
    probabilities[bucket] = std::max(tail - next_tail, 0.0);
    tail = next_tail;
  }
  return probabilities;
}

double compute_mean_magnitude(double scale) {
  const auto probabilities = compute_bucket_probabilities(scale);
  double mean = 0;
  for (int bucket = 0; bucket < kBucketCount; ++bucket) {
    mean += probabilities[bucket] * (get_bucket_start(bucket) + get_bucket_start(bucket + 1) - 1) / 2;
  }
  return mean;
}

// Inverts compute_mean_magnitude by bisection on a logarithmic axis.
double find_scale(double mean_magnitude) {
  constexpr int kIterations = 14;
  double low = 1.0 / 64;
  double high = 1 << 20;
  for (int iteration = 0; iteration < kIterations; ++iteration) {
    const double middle = std::sqrt(low * high);
    if (compute_mean_magnitude(middle) < mean_magnitude) {
      low = middle;
    } else {
      high = middle;
    }
  }
  return low;
}

// Returns the centre of the expected magnitudes that get_context maps to `context`.
double get_expected_magnitude(int context) {
  return std::ldexp(kMinExpectedMagnitude * (1.125 + 0.25 * (context % 4)), context / 4) - kMinExpectedMagnitude;
}

// Every symbol has a frequency of at least 1, and symbol 0 takes the remainder.
std::vector<std::uint32_t> build_cumulative_frequencies() {
  constexpr int kTotalFrequency = 1 << kProbabilityBits;
  std::vector<std::uint32_t> table(kContextCount * kTablePitch);
  for (int context = 0; context < kContextCount; ++context) {
    const double scale = find_scale(kMeanSlope * get_expected_magnitude(context) + kMeanIntercept);
    const auto bucket_probabilities = compute_bucket_probabilities(scale);
    std::uint32_t* cumulative = &table[context * kTablePitch];
    cumulative[kSymbolCount] = kTotalFrequency;
    for (int symbol = kSymbolCount - 1; symbol > 0; --symbol) {
      const double probability = bucket_probabilities[(symbol + 1) / 2] / 2;
      cumulative[symbol] = cumulative[symbol + 1] - 1 - std::uint32_t(probability * (kTotalFrequency - kSymbolCount));
    }
  }
  return table;
}

}  // namespace

const std::uint32_t* get_cumulative_frequencies() {
  static const std::vector<std::uint32_t> table = build_cumulative_frequencies();
  return table.data();
}

}  // namespace insitu::coefficient_model
