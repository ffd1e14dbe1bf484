// Estimates of a decoded tile group's error from a sample of its rows.
#pragma once

#include "codec/quality/error/tile_error.hpp"

namespace insitu {

struct SampledRow {
  Index plane;
  Index row;
};

// Returns all rows of a small tile group of `extent`, and else one of each get_sampling_interval rows, chosen by
// `seed`.
std::vector<SampledRow> list_sampled_rows(const Extent& extent, std::uint64_t seed);

// Estimates the sum of squared errors of `decoded`.
double estimate_squared_error(const Signal& signal, Normalization normalization, const Box& box,
                              const Upsampler& decoded);

// Receives the errors, true minus decoded, of one row of the block from `first` on. They are 0 at exempt points.
// Threads may call it for different tile groups at once.
using ErrorRowSink = std::function<void(const Extent& first, const float* errors, Index count, double weight)>;

// Gives the errors of the rows that `seed` selects to `sink`, if there is one. Returns the gradients' sums, which it
// estimates from one of each `gradient_interval` of those rows if the tile group is large enough.
GradientSums sample_errors(const Signal& signal, Normalization normalization, const Box& box, const Upsampler& decoded,
                           OutputMap output, std::uint64_t seed, Index gradient_interval, const ErrorRowSink& sink);

}  // namespace insitu
