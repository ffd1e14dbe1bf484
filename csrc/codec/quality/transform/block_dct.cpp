#include "codec/quality/transform/block_dct.hpp"

namespace insitu {
namespace {

constexpr int kPanelSize = 8;  // sums that are held in registers
constexpr Index kPlanePitch = kTileEdge * kTileEdge + kLaneCount;

// Slices that lie `pitch` apart.
template <class T>
struct Slices {
  T* data;
  Index pitch;

  INSITU_INLINE T* operator[](Index slice) const { return data + slice * pitch; }
};

// Multiplies each of `row_count` rows of `length` values by `matrix`. The last vector of an output row is whole.
template <class Vectors>
INSITU_INLINE void multiply_rows(Slices<const float> input, int row_count, int length, const float* matrix,
                                 Slices<float> output) {
  for (int first = 0; first < row_count; first += kPanelSize) {
    const float* rows[kPanelSize];
    for (int row = 0; row < kPanelSize; ++row) rows[row] = input[std::min(first + row, row_count - 1)];
    for (int column = 0; column < length; column += Vectors::lanes) {
      typename Vectors::Vector sums[kPanelSize] = {};
      for (Index k = 0; k < length; ++k) {
        const auto weights = Vectors::load(matrix + k * kTileEdge + column);
#pragma GCC unroll 8
        for (int row = 0; row < kPanelSize; ++row) sums[row] = Vectors::multiply_add(rows[row][k], weights, sums[row]);
      }
#pragma GCC unroll 8
      for (int row = 0; row < kPanelSize; ++row) {
        if (first + row < row_count) Vectors::store(output[first + row] + column, sums[row]);
      }
    }
  }
}

// The hardware cannot follow this many streams, which go from right to left.
INSITU_INLINE void prefetch_slices(Slices<const float> input, Slices<float> output, int length, Index column) {
  for (int slice = 0; slice < length; ++slice) {
    prefetch(input[slice] + column - 2 * kLaneCount);
    prefetch(output[slice] + column - 2 * kLaneCount);
  }
}

// Transforms across `length` slices of `size` values. Even frequencies need only the sums of mirrored slices, and odd
// ones their differences. A slice's last vector spills into the next slice, so the columns go from right to left.
template <class Vectors>
INSITU_INLINE void analyze_slices(Slices<const float> input, int length, Index size, const float* by_point,
                                  Slices<float> output) {
  using Vector = typename Vectors::Vector;
  const int half_length = (length + 1) / 2;
  for (Index column = (size - 1) / Vectors::lanes * Vectors::lanes; column >= 0; column -= Vectors::lanes) {
    if (input.pitch > kPlanePitch) prefetch_slices(input, output, length, column);
    Vector folded[kTileEdge / 2][2];
    for (int k = 0; k < half_length; ++k) {
      const Vector near = Vectors::load(input[k] + column);
      const Vector far = Vectors::load(input[length - 1 - k] + column);
      folded[k][0] = 2 * k + 1 == length ? near : near + far;
      folded[k][1] = near - far;
    }
    for (int first = 0; first < length; first += kPanelSize) {
      Vector sums[kPanelSize] = {};
      for (Index k = 0; k < half_length; ++k) {
#pragma GCC unroll 8
        for (int n = 0; n < kPanelSize; ++n)
          sums[n] = Vectors::multiply_add(by_point[k * kTileEdge + first + n], folded[k][n % 2], sums[n]);
      }
#pragma GCC unroll 8
      for (int n = 0; n < kPanelSize; ++n) {
        if (first + n < length) Vectors::store(output[first + n] + column, sums[n]);
      }
    }
  }
}

// The inverse of analyze_slices.
template <class Vectors>
INSITU_INLINE void synthesize_slices(Slices<const float> input, int length, Index size, const float* by_frequency,
                                     Slices<float> output) {
  using Vector = typename Vectors::Vector;
  constexpr int kPointCount = kPanelSize / 2;
  const int half_length = (length + 1) / 2;
  for (Index column = (size - 1) / Vectors::lanes * Vectors::lanes; column >= 0; column -= Vectors::lanes) {
    Vector slices[kTileEdge + 1];
    if (input.pitch > kTileEdge) prefetch_slices(input, output, length, column);
    for (int frequency = 0; frequency < length; ++frequency)
      slices[frequency] = Vectors::load(input[frequency] + column);
    slices[length] = Vector{};
    Vector second_half[kTileEdge / 2];  // from the end
    for (int first = 0; first < half_length; first += kPointCount) {
      Vector even[kPointCount] = {};
      Vector odd[kPointCount] = {};
      for (Index frequency = 0; frequency < length; frequency += 2) {
        const float* weights = by_frequency + frequency * kTileEdge + first;
#pragma GCC unroll 4
        for (int n = 0; n < kPointCount; ++n) {
          even[n] = Vectors::multiply_add(weights[n], slices[frequency], even[n]);
          odd[n] = Vectors::multiply_add(weights[kTileEdge + n], slices[frequency + 1], odd[n]);
        }
      }
#pragma GCC unroll 4
      for (int n = 0; n < kPointCount; ++n) {
        if (first + n >= half_length) continue;
        second_half[first + n] = even[n] - odd[n];
        Vectors::store(output[first + n] + column, even[n] + odd[n]);
      }
    }
    // Slices are stored in rising order, since one that is shorter than a vector spills into the next ones.
    for (int point = half_length; point < length; ++point)
      Vectors::store(output[point] + column, second_half[length - 1 - point]);
  }
}

// Returns room for a block's planes, and for two more.
Slices<float> get_planes() {
  thread_local Floats buffer((kTileEdge + 2) * kPlanePitch);
  return {buffer.data(), kPlanePitch};
}

}  // namespace

void forward_block_dct(View<const float> values, float* coefficients) {
  const Extent extent = values.extent;
  const Index plane_size = extent[1] * extent[2];
  const Slices<float> planes = get_planes();
  const float* matrices[3];
  for (int axis = 0; axis < 3; ++axis) matrices[axis] = get_dct_basis(extent[axis]).by_point.data();
  run_vectorised([&](auto width) INSITU_LAMBDA {
    using Vectors = Simd<float, width()>;
    float* rows = planes[kTileEdge];
    for (Index i = 0; i < extent[0]; ++i) {
      for (Index j = 0; j < extent[1] && i + 1 < extent[0]; ++j) {
        prefetch(values.get_row(i + 1, j));
        prefetch(values.get_row(i + 1, j) + kLaneCount);
      }
      multiply_rows<Vectors>({values.get_row(i, 0), values.stride[1]}, extent[1], extent[2], matrices[2],
                             {rows, kTileEdge});
      analyze_slices<Vectors>({rows, kTileEdge}, extent[1], extent[2], matrices[1],
                              {extent[0] > 1 ? planes[i] : coefficients, extent[2]});
    }
    if (extent[0] > 1)
      analyze_slices<Vectors>({planes.data, kPlanePitch}, extent[0], plane_size, matrices[0],
                              {coefficients, plane_size});
  });
}

void inverse_block_dct(const float* coefficients, View<float> values) {
  const Extent extent = values.extent;
  const Index plane_size = extent[1] * extent[2];
  const Slices<float> planes = get_planes();
  const float* matrices[3];
  for (int axis = 0; axis < 3; ++axis) matrices[axis] = get_dct_basis(extent[axis]).by_frequency.data();
  run_vectorised([&](auto width) INSITU_LAMBDA {
    using Vectors = Simd<float, width()>;
    if (extent[0] > 1)
      synthesize_slices<Vectors>({coefficients, plane_size}, extent[0], plane_size, matrices[0], planes);
    float* rows = planes[kTileEdge];
    const bool has_whole_vectors = extent[2] % Vectors::lanes == 0;
    for (Index i = 0; i < extent[0]; ++i) {
      synthesize_slices<Vectors>({extent[0] > 1 ? planes[i] : coefficients, extent[2]}, extent[1], extent[2],
                                 matrices[1], {rows, kTileEdge});
      const Slices<float> target = has_whole_vectors ? Slices<float>{values.get_row(i, 0), values.stride[1]}
                                                     : Slices<float>{planes[kTileEdge + 1], kTileEdge};
      multiply_rows<Vectors>({rows, kTileEdge}, extent[1], extent[2], matrices[2], target);
      for (Index j = 0; j < extent[1] && !has_whole_vectors; ++j)
        std::copy_n(target[j], extent[2], values.get_row(i, j));
    }
  });
}

void forward_plane_dct(const float* values, const Extent& extent, float* coefficients) {
  const Index size = extent[1] * extent[2];
  for (const Box& run : split_evenly(extent, {kTileEdge, extent[1], extent[2]})) {
    const float* matrix = get_dct_basis(run[0].size()).by_point.data();
    run_vectorised([&, first = run[0].begin * size](auto width) INSITU_LAMBDA {
      analyze_slices<Simd<float, width()>>({values + first, size}, run[0].size(), size, matrix,
                                           {coefficients + first, size});
    });
  }
}

void inverse_plane_dct(const float* coefficients, const Extent& extent, float* values) {
  const Index size = extent[1] * extent[2];
  for (const Box& run : split_evenly(extent, {kTileEdge, extent[1], extent[2]})) {
    const float* matrix = get_dct_basis(run[0].size()).by_frequency.data();
    run_vectorised([&, first = run[0].begin * size](auto width) INSITU_LAMBDA {
      synthesize_slices<Simd<float, width()>>({coefficients + first, size}, run[0].size(), size, matrix,
                                              {values + first, size});
    });
  }
}

}  // namespace insitu
