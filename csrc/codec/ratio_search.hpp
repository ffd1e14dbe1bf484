// Searches for the highest quality whose encoded size fits a byte budget.
#pragma once

#include <functional>

#include "codec/mode.hpp"
#include "core/geometry.hpp"

namespace insitu {

struct RatioSearch {
  // Encodes in `mode` with a copy of the encoder, and returns the number of bytes.
  std::function<Index(const Mode& mode)> encode_trial;
  // Keeps the output and the encoder of the latest trial, in place of those that it kept before.
  std::function<void()> keep_trial;

  // Returns the size of the kept trial. If no trial fits `budget`, it returns the least possible size, and keeps none.
  // The search starts at `psnr`, and sets it to the best start for the next step.
  Index run(Index budget, double& psnr) const;
};

}  // namespace insitu
