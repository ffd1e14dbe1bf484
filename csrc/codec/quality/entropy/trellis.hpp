// Trellis-coded quantisation. Coefficients 16 apart form a chain with an eight-state machine. An even state allows
// the even multiples of the step, and an odd state allows zero and the odd multiples.
#pragma once

#include "codec/quality/entropy/trellis_rules.hpp"
#include "codec/quality/transform/tile_transform.hpp"

namespace insitu {

// The trellis state after a number of zeros, modulo 4.
constexpr auto kStateAfterZeros = [] {
  std::array<std::array<std::uint8_t, 4>, kTrellisStateCount> table{};
  for (int state = 0; state < kTrellisStateCount; ++state) {
    table[state][0] = state;
    for (int count = 1; count < 4; ++count) table[state][count] = kNextTrellisState[table[state][count - 1]][0];
  }
  return table;
}();

// Chooses the multiples of `step` that minimise squared error plus estimated bits, by the Viterbi algorithm.
// `residuals` and `multiples` are padded, and laid out as `transform` says. It zeroes the padding.
void quantize_trellis(const TileTransform& transform, float* residuals, float step, std::int32_t* multiples);

}  // namespace insitu
