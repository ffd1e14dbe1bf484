// Entropy coding of quantised coefficients for large blocks. Its contexts are fixed integer sums of nearby magnitudes,
// so it is several times faster than coefficient_coder.hpp, and needs no prediction.
#pragma once

#include <span>

#include "codec/quality/entropy/context_model.hpp"
#include "codec/quality/transform/tile_transform.hpp"

namespace insitu {

// The counterpart of code_coefficients. `activity` is padded, and null at a keyframe.
template <class Coder>
void code_coefficients_fast(Coder& coder, ContextModel& model, std::span<const Subband> subbands,
                            const std::uint8_t* activity, bool has_trellis, std::int32_t* multiples);

// Moves each coefficient's running mean magnitude, which is stored in 16ths, towards its multiple.
void update_fast_activity(const std::int32_t* multiples, Index count, bool is_first, std::uint8_t* activity);

}  // namespace insitu
