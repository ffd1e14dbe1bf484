// The codes of the quantiser's step. The CPU and the GPU run this same code.
#pragma once

#include "codec/quality/scalar_math.hpp"

namespace insitu {

// The quantiser's step is a float32 with 5 bits of mantissa, in normalised units. Its code is those bits and the
// exponent's, counted from 2^-26.
constexpr int kStepCodesPerOctave = 32;
constexpr int kMaxStepCode = 40 * kStepCodesPerOctave - 1;
constexpr float get_step(int code) {
  return std::bit_cast<float>(std::bit_cast<std::int32_t>(0x1p-26f) + (code << 18));
}
constexpr int get_step_code(float step) {
  return std::clamp((std::bit_cast<std::int32_t>(step) - std::bit_cast<std::int32_t>(0x1p-26f)) >> 18, 0,
                    int(kMaxStepCode));
}

}  // namespace insitu
