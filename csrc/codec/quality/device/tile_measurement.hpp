// Measures a decoded tile group against its true values, as tile_error.cpp does on the host.
#pragma once

#include "codec/quality/device/tile_wavelet.hpp"
#include "codec/sampling/sketch_hash.hpp"

namespace insitu::device {

// Returns the greatest mean of squared errors over the windows of `tile`. The workspace's first `window_sums` holds
// their sums over the bins of the first two axes, and has `shape`.
template <class Executor>
INSITU_KERNEL double find_worst_window(Executor executor, const TilePlan& tile, Shape shape,
                                       const Workspace& workspace) {
  double worst = 0;
  for (int axis = 2; axis >= 0; --axis) {
    const float* sums = workspace.window_sums[axis % 2];
    float* means = workspace.window_sums[1 - axis % 2];
    const Window* windows = tile.windows[axis].data();
    const int length = shape[axis];
    const int bin_length = axis == 2 ? kBinEdge : 1;
    const int inner = axis == 2 ? 1 : axis == 1 ? shape[2] : shape[1] * shape[2];
    const Shape lines{get_size(shape) / (length * inner), int(tile.windows[axis].size()), inner};
    const auto average_window = [=](int index) {
      const Shape position = get_position(lines, index);
      const Window window = windows[position[1]];
      const float* line = sums + position[0] * length * inner + position[2];
      const int end = std::min(int(window.bins.end) * bin_length, length);
      float sum = 0;
      for (int n = int(window.bins.begin) * bin_length; n < end; ++n) sum += line[n * inner];
      means[index] = sum / window.length;
      return std::array{sum / window.length};
    };
    worst = executor.reduce(get_size(lines), average_window, Maximum())[0];
    shape[axis] = lines[1];
  }
  return worst;
}

// Returns the error of `decoded` after clipping to `output`. With `limits_rms`, the sum is corrected, and the local
// error is measured.
template <class Executor>
INSITU_KERNEL TileError measure_tile(Executor executor, const TilePlan& tile, DecodedTile decoded, OutputMap output,
                                     bool limits_rms, const Workspace& workspace) {
  constexpr int kEdge = kBinEdge;
  const Shape extent = tile.extent;
  const Shape columns{count_parts(extent[0], kEdge), count_parts(extent[1], kEdge), extent[2]};
  const float* truth = workspace.truth;
  float* column_sums = workspace.window_sums[0];
  const auto measure_column = [=](int index) {
    const Shape column = get_position(columns, index);
    std::array<float, kErrorSumCount> sums{};
    for (int plane = column[0] * kEdge; plane < std::min((column[0] + 1) * kEdge, extent[0]); ++plane) {
      INSITU_UNROLL
      for (int n = 0; n < kEdge; ++n) {
        // A row beyond the end repeats the last, so that no load depends on a branch.
        const int row = column[1] * kEdge + n;
        const int offset = std::min(row, extent[1] - 1) * extent[2] + column[2];
        const float actual = truth[plane * decoded.plane_size + offset];
        const float clipped = output.clip(decoded(plane, offset));
        const bool is_counted = (actual == actual) & (row < extent[1]);
        const float value = is_counted ? clipped : 0;
        const float error = is_counted ? actual - clipped : 0;
        sums[kCountSum] += is_counted;
        sums[kErrorSum] += error;
        sums[kSquaredErrorSum] += error * error;
        sums[kValueSum] += value;
        sums[kSquaredValueSum] += value * value;
        sums[kProductSum] += value * error;
      }
    }
    column_sums[index] = sums[kSquaredErrorSum];
    return sums;
  };
  TileError error = summarize_error(executor.reduce(get_size(columns), measure_column, Add()), output, limits_rms);
  if (limits_rms) error.local_rms += std::sqrt(find_worst_window(executor, tile, columns, workspace));
  return error;
}

// The points of the rows that for_each_sampled_row visits.
struct SampledRows {
  Shape extent;
  std::uint64_t seed;
  int interval = get_sampling_interval(extent[0] * extent[1]);

  constexpr int get_point_count() const { return count_parts(extent[0] * extent[1], interval) * extent[2]; }

  // The point's plane may lie beyond the last.
  constexpr Shape get_point(int index) const {
    const int run = index / extent[2];
    const int row = get_sampled_row(run * interval, interval, seed);
    return {row / extent[1], row % extent[1], index - run * extent[2]};
  }
};

// Estimates the mean squared error of `decoded` from a sample of its rows.
template <class Executor>
INSITU_KERNEL double estimate_mean_squared_error(Executor executor, Shape extent, DecodedTile decoded,
                                                 const float* truth) {
  const SampledRows rows{extent, 0};
  const auto measure_point = [=](int index) {
    const Shape point = rows.get_point(index);
    if (point[0] >= extent[0]) return std::array{0.f, 0.f};
    const int offset = point[1] * extent[2] + point[2];
    const float error = truth[point[0] * decoded.plane_size + offset] - decoded(point[0], offset);
    return std::array{replace_nan(error * error), float(error == error)};
  };
  const auto sums = executor.reduce(rows.get_point_count(), measure_point, Add());
  return sums[0] / std::max(sums[1], 1.0);
}

// Measures the sampled rows, and writes the sketch of their errors to `sketch_sums`.
template <class Executor>
INSITU_KERNEL SampledError sample_tile_errors(Executor executor, const FieldJob& job, Shape extent, DecodedTile decoded,
                                              OutputMap output, const Workspace& workspace, float* sketch_sums) {
  const SampledRows rows{extent, std::uint64_t(job.step)};
  const float* truth = workspace.truth;
  Counter* sketch = workspace.sketch;
  executor.for_each(kSketchSumCount, [=](int index) { sketch[index] = 0; });
  const float sketch_unit = float(job.tolerance) * 0x1p-16f;
  const float sketch_factor = float(rows.interval) / sketch_unit;
  const auto sample_point = [=](int index) {
    std::array<float, 3> sums{};
    const Shape point = rows.get_point(index);
    if (point[0] >= extent[0]) return sums;
    const int offset = point[1] * extent[2] + point[2];
    const float value = truth[point[0] * decoded.plane_size + offset];
    const float error = value - output.apply(decoded(point[0], offset));
    INSITU_UNROLL
    for (int axis = 0; axis < 3; ++axis) {
      if (point[axis] + 1 == extent[axis]) continue;
      const int next_plane = point[0] + (axis == 0);
      const int next_offset = offset + (axis == 1 ? extent[2] : axis == 2);
      const float next_value = truth[next_plane * decoded.plane_size + next_offset];
      const float next_error = next_value - output.apply(decoded(next_plane, next_offset));
      sums[0] += replace_nan((next_value - value) * (next_value - value));
      sums[1] += replace_nan((next_error - error) * (next_error - error));
    }
    sums[2] = replace_nan(error * error);
    // Sums of integers do not depend on the order of the additions.
    const int position = point[2] % kSketchSegmentLength;
    const std::uint64_t row_seed = get_sketch_row_seed(rows.seed, {point[0], point[1], 0});
    const std::uint64_t random = hash_splitmix64(row_seed + (point[2] - position));
    const auto term = std::int64_t(replace_nan(error) * sketch_factor);
    Executor::fetch_add(sketch + ((random >> 32) + position) % kSketchSumCount, random >> position & 1 ? -term : term);
    return sums;
  };
  const auto sums = executor.reduce(rows.get_point_count(), sample_point, Add());
  executor.for_each(kSketchSumCount,
                    [=](int index) { sketch_sums[index] = float(std::int64_t(sketch[index])) * sketch_unit; });
  return {{sums[0] * rows.interval, sums[1] * rows.interval}, sums[2] * rows.interval};
}

}  // namespace insitu::device
