#include "kernels/dct.hpp"

#include <cmath>
#include <mutex>
#include <numbers>

namespace insitu {
namespace {

// Entries are rounded to multiples of 2^-24, which removes the differences between implementations of cos.
DctBasis build_basis(int length) {
  DctBasis basis{Floats(kTileEdge * kTileEdge), Floats(kTileEdge * kTileEdge)};
  for (int frequency = 0; frequency < length; ++frequency) {
    const double amplitude = std::sqrt((frequency ? 2.0 : 1.0) / length);
    for (int point = 0; point < length; ++point) {
      const double exact_entry = amplitude * std::cos(std::numbers::pi * frequency * (2 * point + 1) / (2 * length));
      const float entry = std::round(exact_entry * 0x1p24) * 0x1p-24;
      basis.by_frequency[frequency * kTileEdge + point] = entry;
      basis.by_point[point * kTileEdge + frequency] = entry;
    }
  }
  return basis;
}

// A row-major matrix.
struct Matrix {
  const float* data;
  int pitch;
};

// Computes RowCount rows and one vector of columns of `left` times `right`.
template <int VectorBytes, int RowCount>
INSITU_INLINE void multiply_panel(Matrix left, Matrix right, int inner_count, float* out, int out_pitch) {
  using FloatSimd = Simd<float, VectorBytes>;
  typename FloatSimd::Vector sums[RowCount] = {};
  for (int k = 0; k < inner_count; ++k) {
    const typename FloatSimd::Vector right_row = FloatSimd::load(right.data + k * right.pitch);
#pragma GCC unroll 8
    for (int row = 0; row < RowCount; ++row) sums[row] += right_row * left.data[row * left.pitch + k];
  }
#pragma GCC unroll 8
  for (int row = 0; row < RowCount; ++row) FloatSimd::store(out + row * out_pitch, sums[row]);
}

// Writes `left` (row_count by inner_count) times `right` (inner_count by column_count) to `out`.
template <int VectorBytes>
INSITU_INLINE void multiply_matrices(Matrix left, Matrix right, int row_count, int inner_count, int column_count,
                                     float* out, int out_pitch) {
  constexpr int kLargePanelRows = 8;
  constexpr int kSmallPanelRows = 3;
  for (int column = 0; column < column_count; column += VectorBytes / sizeof(float)) {
    const Matrix right_panel{right.data + column, right.pitch};
    for (int row = 0; row < row_count;) {
      const Matrix left_panel{left.data + row * left.pitch, left.pitch};
      float* out_panel = out + row * out_pitch + column;
      if (row_count - row >= kLargePanelRows) {
        multiply_panel<VectorBytes, kLargePanelRows>(left_panel, right_panel, inner_count, out_panel, out_pitch);
        row += kLargePanelRows;
      } else if (row_count - row >= kSmallPanelRows) {
        multiply_panel<VectorBytes, kSmallPanelRows>(left_panel, right_panel, inner_count, out_panel, out_pitch);
        row += kSmallPanelRows;
      } else {
        multiply_panel<VectorBytes, 1>(left_panel, right_panel, inner_count, out_panel, out_pitch);
        row += 1;
      }
    }
  }
}

// Transforms axis 2, then 1, then 0. `left_matrix` selects the basis matrix that multiplies from the left, and
// `right_matrix` its transpose.
void transform_tile(const TileShape& shape, float* input, float* output, Floats DctBasis::* left_matrix,
                    Floats DctBasis::* right_matrix) {
  const Matrix column_basis{(get_dct_basis(shape.columns).*right_matrix).data(), kTileEdge};
  const Matrix row_basis{(get_dct_basis(shape.rows).*left_matrix).data(), kTileEdge};
  const Matrix plane_basis{(get_dct_basis(shape.planes).*left_matrix).data(), kTileEdge};
  run_vectorised([&](auto vector_bytes) INSITU_LAMBDA {
    for (int i = 0; i < shape.planes; ++i) {
      float* plane = input + shape.get_offset(i, 0);
      multiply_matrices<vector_bytes()>({plane, shape.pitch}, column_basis, shape.rows, shape.columns, shape.pitch,
                                        output, shape.pitch);
      multiply_matrices<vector_bytes()>(row_basis, {output, shape.pitch}, shape.rows, shape.rows, shape.pitch, plane,
                                        shape.pitch);
    }
    multiply_matrices<vector_bytes()>(plane_basis, {input, shape.plane_pitch}, shape.planes, shape.planes,
                                      shape.rows * shape.pitch, output, shape.plane_pitch);
  });
}

}  // namespace

const DctBasis& get_dct_basis(int length) {
  static DctBasis bases[kTileEdge + 1];
  static std::once_flag once_flags[kTileEdge + 1];
  std::call_once(once_flags[length], [length] { bases[length] = build_basis(length); });
  return bases[length];
}

void forward_dct(const TileShape& shape, float* input, float* output) {
  transform_tile(shape, input, output, &DctBasis::by_frequency, &DctBasis::by_point);
}

void inverse_dct(const TileShape& shape, float* input, float* output) {
  transform_tile(shape, input, output, &DctBasis::by_point, &DctBasis::by_frequency);
}

}  // namespace insitu
