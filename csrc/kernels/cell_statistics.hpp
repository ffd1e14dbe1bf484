// Per-value and per-cell statistics. The CPU and the GPU run this same code.
#pragma once

#include <bit>

#include "core/geometry.hpp"
#include "core/value_filter.hpp"

namespace insitu {

// The weighted sum, count and range of a set of valid values.
template <class T>
struct Accumulator {
  static constexpr T kInfinity = std::numeric_limits<T>::infinity();

  T sum = 0;
  T count = 0;
  T low = kInfinity;
  T high = -kInfinity;

  // Returns the accumulator of `value` if `is_valid`, or else an empty one.
  // Multiplying by `weight` before the summation keeps sums of huge values finite.
  static INSITU_INLINE constexpr Accumulator from_value(T value, T weight, bool is_valid) {
    return {is_valid ? value * weight : 0, T(is_valid), is_valid ? value : kInfinity, is_valid ? value : -kInfinity};
  }

  INSITU_INLINE constexpr void add(const Accumulator& other) {
    sum += other.sum;
    count += other.count;
    low = other.low < low ? other.low : low;
    high = other.high > high ? other.high : high;
  }

  constexpr bool is_constant() const { return low == high; }

  // Returns NaN if there are no values. The mean of equal values is exact. `weight` is the one given to from_value.
  constexpr T get_mean(T weight) const {
    return count == 0 ? std::numeric_limits<T>::quiet_NaN() : std::min(std::max(sum / (count * weight), low), high);
  }
};

// Returns the weight of one point in the mean of a full cell.
template <class T>
constexpr T get_point_weight(const Axes& axes) {
  return T(1) / T(axes[0].scale * axes[1].scale * axes[2].scale);
}

// Returns the global index of the first cell of the block's coarse grid.
constexpr Extent get_first_cell(const Axes& axes, Filter filter) {
  return {axes[0].get_cells(filter).begin, axes[1].get_cells(filter).begin, axes[2].get_cells(filter).begin};
}

// Returns the partial cell at (i, j, k) of the block's coarse grid, in block-local indices.
// `first_cell` is get_first_cell(axes, filter).
constexpr Box get_partial_cell_box(const Axes& axes, Filter filter, const Extent& first_cell, Index i, Index j,
                                   Index k) {
  return {axes[0].get_partial_cell(first_cell[0] + i, filter), axes[1].get_partial_cell(first_cell[1] + j, filter),
          axes[2].get_partial_cell(first_cell[2] + k, filter)};
}

// Consecutive values that a GPU loads with one instruction.
template <class T, int Lanes>
struct alignas(Lanes * sizeof(T)) AlignedVector {
  T values[Lanes];
};

// Whether each row of `cell` is a sequence of AlignedVector<T, Lanes>.
template <int Lanes, class T>
constexpr bool has_aligned_rows(const View<const T>& cell) {
  const Index address = reinterpret_cast<std::uintptr_t>(cell.data) / sizeof(T);
  return cell.stride[2] == 1 && (address | cell.stride[0] | cell.stride[1] | cell.extent[2]) % Lanes == 0;
}

// Implements accumulate_cell with loads of Lanes values. Column groups and planes have separate partial sums, which
// limits the rounding error in large cells.
template <int Lanes, class T, class Predicate>
INSITU_INLINE constexpr Accumulator<T> accumulate_vectors(const View<const T>& cell, T weight, Predicate is_valid) {
  const int plane_count = cell.extent[0];
  const int row_count = cell.extent[1];
  const int column_count = cell.extent[2];
  Accumulator<T> cell_total;
  for (int i = 0; i < plane_count; ++i) {
    Accumulator<T> plane_total;
    for (int k = 0; k < column_count; k += Lanes) {
      Accumulator<T> column_total;
#ifdef __CUDA_ARCH__
#pragma unroll 4
#endif
      for (int j = 0; j < row_count; ++j) {
        const auto vector = *reinterpret_cast<const AlignedVector<T, Lanes>*>(&cell(i, j, k));
        for (const T value : vector.values)
          column_total.add(Accumulator<T>::from_value(value, weight, is_valid(value)));
      }
      plane_total.add(column_total);
    }
    cell_total.add(plane_total);
  }
  return cell_total;
}

// Accumulates the values of `cell` for which is_valid(value) holds, each with `weight`.
template <class T, class Predicate>
INSITU_INLINE constexpr Accumulator<T> accumulate_cell(const View<const T>& cell, T weight, Predicate is_valid) {
  constexpr int kMaxLoadBytes = 16;
  constexpr int kMaxLanes = kMaxLoadBytes / sizeof(T);
  if (has_aligned_rows<kMaxLanes>(cell)) return accumulate_vectors<kMaxLanes>(cell, weight, is_valid);
  if (has_aligned_rows<2>(cell)) return accumulate_vectors<2>(cell, weight, is_valid);
  return accumulate_vectors<1>(cell, weight, is_valid);
}

// Bins values by their distance from `centre`, into the 32 octaves that end at `max_exponent`.
template <class T>
struct OctaveBins {
  static constexpr int kLastBin = 31;

  T centre;
  int max_exponent;  // The result of get_distance_exponent for the farthest value.

  // Returns the biased exponent of half the distance between `first` and `second`. Halving prevents overflow.
  static INSITU_INLINE constexpr int get_distance_exponent(T first, T second) {
    return int(std::bit_cast<BitPattern<T>>(first * T(0.5) - second * T(0.5)) << 1 >> std::numeric_limits<T>::digits);
  }

  INSITU_INLINE constexpr int get_bin(T value) const {
    return std::min(std::max(get_distance_exponent(value, centre) - max_exponent + kLastBin, 0), int(kLastBin));
  }
};

}  // namespace insitu
