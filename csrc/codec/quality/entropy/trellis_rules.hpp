// The trellis quantiser's states and costs. The CPU and the GPU run this same code.
#pragma once

#include "codec/quality/scalar_math.hpp"

namespace insitu {

constexpr int kTrellisStateCount = 8;
// The next state, by the current state and the parity of the coded magnitude.
constexpr std::uint8_t kNextTrellisState[kTrellisStateCount][2] = {{0, 2}, {7, 5}, {1, 3}, {6, 4},
                                                                   {2, 0}, {5, 7}, {3, 1}, {4, 6}};
constexpr std::int32_t kMaxMultiple = 1 << 29;
constexpr float kSquaredStepsPerBit = 0.3f;  // the Lagrange multiplier of rate-distortion choices

constexpr float kUnreachable = 1e9f;
// Magnitudes are in steps. Sixteen coefficients that are all below this one become zeros without a search.
constexpr float kMinSignificant = 1.1f;
// The rate model. Its mean magnitude is the neighbours', plus a part of the coefficient's own, plus a floor.
constexpr float kMinCountedNeighbour = 0.8f;
constexpr float kOwnWeight = 0.07f;
constexpr float kMinMean = 0.02f;
constexpr float kTailSlope = 0.8f;  // the rate per step beyond the first, relative to the first's

// The states from which each state is reached with even and with odd parity.
constexpr auto kPreviousState = [] {
  std::array<std::array<int, 2>, kTrellisStateCount> previous{};
  for (int state = 0; state < kTrellisStateCount; ++state) {
    for (const int parity : {0, 1}) previous[kNextTrellisState[state][parity]][parity] = state;
  }
  return previous;
}();

// The same table, packed as three bits for each of state + 8 * parity in two words, for vector shifts.
constexpr auto kPackedPreviousState = [] {
  std::array<std::int32_t, 2> words{};
  for (int state = 0; state < kTrellisStateCount; ++state) {
    for (const int parity : {0, 1}) words[parity] |= kPreviousState[state][parity] << 3 * state;
  }
  return words;
}();

// The nearest allowed multiple to `magnitude` that has `parity` in a state that `is_odd`. The subsets are 0, 4, 8, …
// and 2, 6, 10, … in an even state, and 0, 3, 7, … and 1, 5, 9, … in an odd one.
INSITU_SHARED std::int32_t find_candidate(float magnitude, std::int32_t is_odd, std::int32_t parity) {
  const std::int32_t residue = 2 * parity - is_odd;
  const std::int32_t multiple = 4 * std::int32_t((magnitude - float(residue)) * 0.25f + 0.5f) + residue;
  // Zero is far cheaper than 3, so it takes more than its half of the interval between them.
  return residue < 0 && magnitude < 2.f ? 0 : multiple;
}

// The offsets of the coefficients whose magnitudes predict the rate of one in a subband of `extent`.
constexpr std::array<Index, 8> get_neighbour_offsets(const Extent& extent) {
  const Index row = extent[1] > 1 ? extent[2] : 2;
  const bool is_volume = extent[0] > 1;
  const Index plane = is_volume ? extent[1] * extent[2] : row + 1;
  return {-1, 1, -row, row, -plane, plane, is_volume ? -2 : 1 - row, is_volume ? 2 : row - 1};
}

// Sets the cost of each candidate of `magnitude`, by whether the state is odd and by parity. `neighbour_sum` adds up
// the neighbours' magnitudes above kMinCountedNeighbour.
INSITU_SHARED void compute_branch_costs(float magnitude, float neighbour_sum, float (&branch)[2][2]) {
  const float mean = neighbour_sum * 0.125f + kOwnWeight * magnitude + kMinMean;
  // A two-sided geometric distribution with this ratio has about that mean magnitude.
  const float ratio = min_value(mean * (1 + mean) / ((1 + mean) * (1 + mean) + 1), 0.99f);
  const float slope = -kSquaredStepsPerBit * approximate_log2(ratio);
  const float odd_cost = kSquaredStepsPerBit * approximate_log2((1 + 2 * ratio - ratio * ratio) / (1 + ratio * ratio));
  INSITU_UNROLL
  for (int subset = 0; subset < 4; ++subset) {
    const float multiple = find_candidate(magnitude, subset / 2, subset % 2);
    const float error = multiple - magnitude;
    const float relative =
        min_value(multiple, 1) + kTailSlope * (multiple - min_value(multiple, 1)) - kTailSlope * magnitude;
    branch[subset / 2][subset % 2] = error * error + slope * relative + (subset / 2 ? odd_cost : 0);
  }
}

}  // namespace insitu
