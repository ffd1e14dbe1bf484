// What the coefficient coder learns from a tile group, from one keyframe to the next.
#pragma once

#include "codec/quality/entropy/symbol_coder.hpp"
#include "codec/quality/entropy/trellis_rules.hpp"

namespace insitu {

// A coefficient's expected magnitude is a weighted sum of these magnitudes.
enum MagnitudeFeature {
  kAbove,
  kAboveSides,
  kEarlierRows,
  kBehind,
  kBehindSides,
  kParent,
  kSiblings,
  kActivity,
  kActivitySides,
  kPredictedChange,
  kPrediction,
  kBias,
  kLeft,
  kSecondLeft,
  kMagnitudeFeatureCount
};
constexpr int kSignFeatureCount = 12;
constexpr int kMagnitudeContextCount = 24;
constexpr int kSegmentContextCount = 24;

// Non-negative weights, fitted online by multiplicative updates.
struct MagnitudeWeights {
  std::array<float, kMagnitudeFeatureCount> values;
  std::array<float, kMagnitudeFeatureCount> evidence{};  // how much each weight has been fitted on
  std::int32_t row_count = 0;
};

// The fast coder codes a magnitude in unary in these contexts, up to a limit.
constexpr int kUnaryContextCount = 18;
constexpr int kUnaryLength = 6;
constexpr int kSignContextCount = 81;

struct ContextModel {
  ContextModel();

  // Indexed by whether there are earlier steps, and by row class.
  std::array<std::array<MagnitudeWeights, 4>, 2> magnitude_weights;
  // Logistic regressions, indexed by orientation.
  std::array<std::array<float, kSignFeatureCount>, 8> sign_weights{};
  std::array<float, 8> sign_rates;  // the learning rates, above their floor
  // Indexed by the parity of the trellis state, and by expected magnitude.
  std::array<std::array<AdaptiveDistribution, kMagnitudeContextCount>, 2> magnitudes;
  std::array<AdaptiveFlag, kSegmentContextCount> segment_flags;
  std::array<AdaptiveFlag, 4> row_flags;
  std::array<AdaptiveFlag, 4> subband_flags;
  // The fast coder's. The first is indexed by position in the unary code, and its last entry stands in for position 0
  // while a segment's flag promises a nonzero multiple. Then come the trellis state's parity and the context.
  std::array<std::array<std::array<FixedRateFlag, kUnaryContextCount>, 2>, kUnaryLength + 1> unary_flags;
  std::array<std::array<FixedRateFlag, kSignContextCount>, 8> sign_flags;  // by orientation
};

// Contexts are half-octaves of the expected magnitude from 2^-8 up.
INSITU_INLINE constexpr int get_half_octave(float expected) {
  return (std::bit_cast<std::int32_t>(expected + 0x1p-8f) >> 22) - (std::bit_cast<std::int32_t>(0x1p-8f) >> 22);
}

// Codes a `magnitude` whose multiple is `expected`, in a trellis state that `is_odd` or not.
template <class Coder>
INSITU_INLINE std::int32_t code_magnitude(Coder& coder, ContextModel& model, std::uint32_t magnitude, float expected,
                                          int is_odd) {
  constexpr int kEscapeSymbol = kLaneCount - 1;
  int context = get_half_octave(expected);
  // Large magnitudes are scaled into the last two contexts, and their low bits are stored as they are.
  const int shift = std::min(std::max(context - kMagnitudeContextCount + 2, 0) / 2, 28);
  context = std::min(context - 2 * shift, kMagnitudeContextCount - 1);
  AdaptiveDistribution& distribution = model.magnitudes[is_odd | (shift > 0)][context];
  // An odd state's symbol 0 is narrower than the others, and so is that of a shifted magnitude.
  const std::uint32_t offset = (1u << shift) / 2;
  std::uint64_t high =
      coder.code_symbol(std::min<std::uint32_t>((magnitude + offset) >> shift, kEscapeSymbol), distribution);
  distribution.update(high);
  if (high == kEscapeSymbol) high += code_exp_golomb(coder, ((magnitude + offset) >> shift) - kEscapeSymbol);
  if (shift > 0) {
    high = high == 0 ? code_wide_bits(coder, magnitude, shift - 1)
                     : (high << shift | code_wide_bits(coder, magnitude + offset, shift)) - offset;
  }
  return std::min<std::uint64_t>(high, kMaxMultiple / 2);
}

}  // namespace insitu
