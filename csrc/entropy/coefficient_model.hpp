// The alphabet of quantised transform coefficients, and its static probability tables.
//
// Each magnitude below kDirectBuckets has its own bucket. Larger magnitudes have two buckets per octave, followed by
// raw bits. Symbol 0 is zero. Bucket b is symbol 2b - 1 for a positive coefficient, and 2b for a negative one.
// The context selects a table by the coefficient's expected magnitude.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "core/simd.hpp"

namespace insitu::coefficient_model {

constexpr int kDirectBuckets = 8;
constexpr int kBucketCount = 50;  // Covers magnitudes below 2^24.
constexpr int kSymbolCount = 2 * kBucketCount - 1;
constexpr int kProbabilityBits = 18;  // The frequencies of a context sum to 2^kProbabilityBits.
constexpr int kContextCount = 88;     // Four per octave.
constexpr float kMinExpectedMagnitude = 1.0f / 256;
constexpr int kTablePitch = kSymbolCount + 1;

// Shifting a float's bit pattern by these keeps its exponent, and one or two bits of its mantissa.
constexpr int kHalfOctaveShift = 22;
constexpr int kQuarterOctaveShift = 21;

INSITU_INLINE int get_bucket(float magnitude) {
  const int half_octaves = (std::bit_cast<int>(magnitude) >> kHalfOctaveShift) -
                           (std::bit_cast<int>(float(kDirectBuckets)) >> kHalfOctaveShift);
  return magnitude < kDirectBuckets ? int(magnitude) : kDirectBuckets + half_octaves;
}

// Returns the number of raw bits that give a magnitude's offset in `bucket`.
constexpr int get_raw_bit_count(int bucket) { return bucket < kDirectBuckets ? 0 : (bucket - kDirectBuckets) / 2 + 2; }

// Returns the minimum magnitude in `bucket`.
constexpr int get_bucket_start(int bucket) {
  return bucket < kDirectBuckets ? bucket : (2 + bucket % 2) << get_raw_bit_count(bucket);
}

INSITU_INLINE int get_context(float expected_magnitude) {
  const int quarter_octaves = (std::bit_cast<int>(expected_magnitude + kMinExpectedMagnitude) >> kQuarterOctaveShift) -
                              (std::bit_cast<int>(kMinExpectedMagnitude) >> kQuarterOctaveShift);
  return std::min(quarter_octaves, kContextCount - 1);
}

// Returns the table whose entry [context * kTablePitch + symbol] is the total frequency of the lower symbols.
const std::uint32_t* get_cumulative_frequencies();

}  // namespace insitu::coefficient_model
