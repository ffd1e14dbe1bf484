// Entropy coding of a tile group's quantised coefficients, with contexts from space, scale and time.
#pragma once

#include <span>

#include "codec/quality/entropy/context_model.hpp"
#include "codec/quality/transform/tile_transform.hpp"

namespace insitu {

// What both sides know of each coefficient before it is coded. The arrays are padded, and null at a keyframe.
struct TemporalContext {
  const std::uint8_t* activity = nullptr;  // see update_activity
  const float* prediction = nullptr;
  const float* predicted_change = nullptr;
  float inverse_step = 0;
};

// Writes or reads `multiples`, which is padded and laid out as `subbands` says. With `has_trellis`, the multiples
// follow the trellis; otherwise they are all even.
template <class Coder>
void code_coefficients(Coder& coder, ContextModel& model, std::span<const Subband> subbands,
                       const TemporalContext& temporal, bool has_trellis, std::int32_t* multiples);

// Moves each coefficient's running mean magnitude, which is stored on a logarithmic scale, towards its multiple.
void update_activity(const std::int32_t* multiples, Index count, bool is_first, std::uint8_t* activity);

}  // namespace insitu
