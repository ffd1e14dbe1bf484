// The wavelet transform and the interpolation of a tile group. Both give the same bits as the decoder's.
#pragma once

#include "codec/quality/device/field_job.hpp"
#include "codec/quality/transform/lifting.hpp"

namespace insitu::device {

// A thread lifts a run of values together with those within reach on both sides, so it needs no other thread's result.
template <bool kIsForward, class Executor>
INSITU_KERNEL void run_wavelet_pass(Executor executor, WaveletPass pass, float* data) {
  constexpr int kRunLength = 8;
  constexpr int kReach = 4;
  constexpr int kWindowLength = kRunLength + 2 * kReach;
  const Shape shape = pass.shape;
  float* whole = data + pass.whole_offset;
  float* low = data + pass.low_offset;
  if (pass.high_offset < 0) {
    return executor.for_each(get_size(shape),
                             [=](int index) { (kIsForward ? low : whole)[index] = (kIsForward ? whole : low)[index]; });
  }
  float* high = data + pass.high_offset;
  const int length = shape[1];
  const Shape runs{shape[0], count_parts(length, kRunLength), shape[2]};
  executor.for_each(get_size(runs), [=](int index) {
    const Shape run = get_position(runs, index);
    const int first = run[1] * kRunLength - kReach;
    const auto get_whole = [&](int position) -> float& { return whole[get_offset(shape, run[0], position, run[2])]; };
    const auto get_half = [&](int position, bool is_high) -> float& {
      return (is_high ? high : low)[(run[0] * ((length + !is_high) / 2) + position / 2) * shape[2] + run[2]];
    };
    float x[kWindowLength];
    INSITU_UNROLL
    for (int n = 0; n < kWindowLength; ++n) {
      // The extension is symmetric. Positions that one reflection leaves outside are beyond reach.
      const int distance = std::max(first + n, -first - n);
      const int position = std::max(std::min(distance, 2 * length - 2 - distance), 0);
      x[n] = kIsForward ? get_whole(position) * (n % 2 ? kHighGain : kLowGain) : get_half(position, n % 2);
    }
    INSITU_UNROLL
    for (int stage = 0; stage < 4; ++stage) {
      const int lifting = kIsForward ? stage : 3 - stage;
      const float weight = kIsForward ? get_lifting_weight(lifting) : -get_lifting_weight(lifting);
      INSITU_UNROLL
      for (int n = 1; n < kWindowLength - 1; ++n) {
        if (n % 2 != lifting % 2) x[n] += weight * (x[n - 1] + x[n + 1]);
      }
    }
    INSITU_UNROLL
    for (int n = kReach; n < kReach + kRunLength; ++n) {
      if (first + n >= length) continue;
      if (kIsForward) {
        get_half(first + n, n % 2) = x[n];
      } else {
        get_whole(first + n) = x[n] * (n % 2 ? kLowGain : kHighGain);
      }
    }
  });
}

// Transforms the workspace's `coefficients` in place. It overwrites the scratch arrays.
template <bool kIsForward, class Executor>
INSITU_KERNEL void transform_tile(Executor executor, const CellPlan& cells, const Workspace& workspace) {
  const size_t pass_count = cells.passes.size();
  for (size_t index = 0; index < pass_count; ++index) {
    run_wavelet_pass<kIsForward>(executor, cells.passes[kIsForward ? index : pass_count - 1 - index],
                                 workspace.coefficients);
  }
}

// A tile group's values, at full resolution along the last two axes.
struct DecodedTile {
  const float* planes;
  const Taps* plane_taps;  // null if the first axis is at full resolution too
  int plane_size;

  // Returns the value at `offset` within `plane`.
  INSITU_SHARED float operator()(int plane, int offset) const {
    if (!plane_taps) return planes[plane * plane_size + offset];
    const Taps& taps = plane_taps[plane];
    return taps.combine(planes + int(taps.first_cell) * plane_size + offset, plane_size);
  }
};

// Interpolates the cell means in the workspace's `coefficients` to `extent`. The result may point into the scratch
// arrays.
template <class Executor>
INSITU_KERNEL DecodedTile upsample_tile(Executor executor, Shape extent, const CellPlan& cells,
                                        const Workspace& workspace) {
  const Shape counts = cells.counts;
  const int length = extent[2];
  const float* source = workspace.coefficients;
  if (const Taps* points = cells.taps[2]) {
    float* rows = workspace.scratch[0];
    executor.for_each(counts[0] * counts[1] * length, [=](int index) {
      const int row = index / length;
      const Taps& taps = points[index - row * length];
      const float* x = source + row * counts[2] + taps.first_cell;
      float sum = 0;
      INSITU_UNROLL
      for (int tap = 0; tap < kTapCount; ++tap) {
        if (tap < taps.count) sum = __builtin_fmaf(taps.weights[tap], x[tap], sum);
      }
      rows[index] = sum;
    });
    source = rows;
  }
  if (const Taps* points = cells.taps[1]) {
    float* planes = workspace.scratch[1];
    const Shape shape{counts[0], extent[1], length};
    executor.for_each(get_size(shape), [=](int index) {
      const Shape point = get_position(shape, index);
      const Taps& taps = points[point[1]];
      planes[index] = taps.combine(source + (point[0] * counts[1] + int(taps.first_cell)) * length + point[2], length);
    });
    source = planes;
  }
  return {source, cells.taps[0], extent[1] * length};
}

}  // namespace insitu::device
