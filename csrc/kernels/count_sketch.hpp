// A count sketch: sums of values with pseudo-random signs. The expected squared difference between the sketches of a
// field and of its reconstruction is their squared error. The CPU and the GPU run this same code in integer
// arithmetic, so their sums are identical.
#pragma once

#include <cmath>
#include <vector>

#include "core/hash.hpp"
#include "core/value_filter.hpp"

namespace insitu {

struct SketchTotals {
  std::vector<std::int64_t> sums;
  Index point_count = 0;
  double gradient_energy = 0;  // The squared differences between neighbours, over a quarter of the segments.
};

template <class T>
struct CountSketch {
  static constexpr int kSegmentLength = 32;          // This many consecutive points of a row go into one sum.
  static constexpr double kQuantisedRange = 0x1p24;  // The width of the field's range after quantisation.

  ValidFilter<T> filter;  // Its limits are the field's range.
  std::uint64_t seed;
  Index sum_count;
  // The square root of the quantisation factor for halved values. The factor itself could overflow T.
  T sqrt_scale = T(std::sqrt(kQuantisedRange) / std::sqrt(0.5 * filter.high - 0.5 * filter.low));

  // One segment's contribution to SketchTotals.
  struct Segment {
    Index sum_index = 0;
    Index gradient_energy = 0;
    int sum = 0;
    int point_count = 0;
  };

  // Returns this sketch with the seed of tile `tile_index`.
  constexpr CountSketch make_tile_sketch(Index tile_index) const {
    constexpr int kTileSeedShift = 40;
    CountSketch tile_sketch = *this;
    tile_sketch.seed += std::uint64_t(tile_index) << kTileSeedShift;
    return tile_sketch;
  }

  // Sketches the segment of `tile` that starts at (i, j, k). Bits 0 to 31 of its hash are the signs. It has a gradient
  // energy if bits 32 and 33 are 0. Bits 34 to 63 select the sum.
  INSITU_INLINE constexpr Segment compute_segment(const View<const T>& tile, Index i, Index j, Index k) const {
    const int length = int(std::min<Index>(tile.extent[2] - k, kSegmentLength + 1));
    const std::uint64_t hash = hash_splitmix64(seed + (i * tile.extent[1] + j) * tile.extent[2] + k);
    const std::uint32_t signs = std::uint32_t(hash);
    int values[kSegmentLength + 1];
    quantise_segment(&tile(i, j, k), tile.stride[2], length, values);
    int sum = 0;
    int point_count = 0;
    for (int point = 0; point < kSegmentLength; ++point) {
      const int centred = values[point] < 0 ? 0 : values[point] - int(kQuantisedRange / 2);
      sum += signs >> point & 1 ? centred : -centred;
      point_count += values[point] >= 0;
    }
    Segment segment{Index((hash >> 34) * sum_count >> 30), 0, sum, point_count};
    if (hash >> 32 & 0b11) return segment;
    segment.gradient_energy = sum_squared_differences(values, values + 1);
    int neighbours[kSegmentLength + 1];
    for (int axis = 0; axis < 2; ++axis) {
      if ((axis ? j : i) + 1 == tile.extent[axis]) continue;
      quantise_segment(&tile(i, j, k) + tile.stride[axis], tile.stride[2], length, neighbours);
      segment.gradient_energy += sum_squared_differences(values, neighbours);
    }
    return segment;
  }

 private:
  static constexpr int kMasked = -1;

  // Quantises a segment and the point after it to [0, about kQuantisedRange].
  // Masked values and indices from `length` up become kMasked.
  INSITU_INLINE constexpr void quantise_segment(const T* source, Index stride, int length, int* __restrict out) const {
    const auto quantise = [filter = filter, sqrt_scale = sqrt_scale](T value) INSITU_LAMBDA {
      const bool is_valid = filter(value);
      const T half_offset = (is_valid ? value : filter.low) * T(0.5) - filter.low * T(0.5);
      const int quantised = int(half_offset * sqrt_scale * sqrt_scale);
      return is_valid ? quantised : int(kMasked);
    };
    if (stride == 1 && length >= kSegmentLength) {
      for (int point = 0; point < kSegmentLength; ++point) out[point] = quantise(source[point]);
    } else {
      for (int point = 0; point < kSegmentLength; ++point) out[point] = kMasked;
      const int point_count = std::min(length, int(kSegmentLength));
      for (int point = 0; point < point_count; ++point) out[point] = quantise(source[point * stride]);
    }
    out[kSegmentLength] = length > kSegmentLength ? quantise(source[kSegmentLength * stride]) : int(kMasked);
  }

  // Skips the points at which `first` or `second` is masked.
  static INSITU_INLINE constexpr Index sum_squared_differences(const int* first, const int* second) {
    Index sum = 0;
    for (int point = 0; point < kSegmentLength; ++point) {
      const int difference = (first[point] | second[point]) < 0 ? 0 : first[point] - second[point];
      const std::uint32_t magnitude = difference < 0 ? -difference : difference;
      sum += std::uint64_t(magnitude) * magnitude;
    }
    return sum;
  }
};

}  // namespace insitu
