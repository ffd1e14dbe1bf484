// One level of the CDF 9/7 wavelet transform, by lifting with symmetric extension.
#pragma once

#include "codec/quality/lanes.hpp"
#include "codec/quality/transform/lifting.hpp"

namespace insitu {

struct WaveletLevel {
  Extent extent;
  std::vector<int> axes;  // those that are split, in rising order

  // Bit n of `halves` is set if the subband is high-pass along the nth of `axes`, counted from the last.
  Extent get_subband_extent(unsigned halves) const;

  // Splits packed `values` into subbands, which follow each other in `coefficients` in the order of `halves`. The first
  // goes to `lowest` instead.
  void analyze(const float* values, float* lowest, float* coefficients) const;
  void synthesize(const float* lowest, const float* coefficients, float* values) const;
};

}  // namespace insitu
