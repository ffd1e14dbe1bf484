// How a tile group's error is measured. The CPU and the GPU run this same code.
#pragma once

#include "codec/quality/signal/output_map.hpp"
#include "core/hash.hpp"

namespace insitu {

// What lies beyond one end of a tile group.
enum class Border { grid_end, tile_group, block };

struct TileGeometry {
  Box box;                                       // in the block
  std::array<std::array<Border, 2>, 3> borders;  // below and above, on each axis
};

// Squared errors are summed in bins of this many points a side, and the bins in windows.
constexpr Index kBinEdge = 4;

// A run of bins, and the share of a window's edge that it is allowed.
struct Window {
  Span bins;
  float length;
};

// Returns the windows along an axis of `length` points of a tile group.
std::vector<Window> list_windows(Index length, std::array<Border, 2> borders);

struct TileError {
  double squared_error;
  double squared_values;  // the sum of the true values' squares, in normalised units
  double value_sum;
  Index value_count;
  // No neighbourhood of 32 points along each axis has a greater RMS error than the greatest of these over the tile
  // groups that it touches. It is only an upper limit while it is below half the `local_limit` that was given.
  double local_rms;
  std::int32_t sum_correction;
};

// Sums over the differences between neighbouring points.
struct GradientSums {
  double squared_values = 0;
  double squared_error = 0;
};

// With v the clipped value and e the true value less v, the sums of 1, e, e^2, v, v^2 and v e.
enum ErrorSum { kCountSum, kErrorSum, kSquaredErrorSum, kValueSum, kSquaredValueSum, kProductSum, kErrorSumCount };
using ErrorSums = std::array<double, kErrorSumCount>;

// The error after clipping to `output`, and with `corrects_sum`, after correcting the sum. Its `local_rms` is only the
// most that the correction moves a value, to which the caller adds the worst window's.
INSITU_SHARED TileError summarize_error(const ErrorSums& totals, OutputMap output, bool corrects_sum) {
  const auto [count, error, squared_error, value, squared_value, product] = totals;
  const double room = std::abs((error < 0 ? output.low : output.high) * count - value);
  output.sum_correction =
      corrects_sum && room > 0 ? std::lround(std::clamp(error / room, -1.0, 1.0) / OutputMap::kCorrectionUnit) : 0;
  // The correction adds fraction * (attractor - v) to each value.
  const double fraction = output.get_fraction();
  const double attractor = output.get_attractor();
  const double squared_distance = std::max(attractor * attractor * count - 2 * attractor * value + squared_value, 0.0);
  const double corrected =
      squared_error - 2 * fraction * (attractor * error - product) + fraction * fraction * squared_distance;
  return {std::max(corrected, 0.0),
          squared_value + 2 * product + squared_error,
          value + error,
          Index(count),
          fraction * (output.high - output.low),
          output.sum_correction};
}

// One row is sampled from each run of this many, in a tile group of `row_count` rows.
constexpr Index get_sampling_interval(Index row_count) {
  constexpr Index kMinSampledRows = 256;
  return std::max<Index>(row_count / kMinSampledRows, 1);
}

// Returns the sampled row of the run from `first_row` on. It may lie beyond the last row.
constexpr Index get_sampled_row(Index first_row, Index interval, std::uint64_t seed) {
  return first_row + hash_splitmix64(seed + first_row) % interval;
}

INSITU_SHARED float replace_nan(float value) { return value == value ? value : 0; }

}  // namespace insitu
