#include "codec/coarse/downsampling_error.hpp"

#include <cmath>
#include <vector>

#include "core/hash.hpp"

namespace insitu {
namespace {

constexpr Index kMinLineCount = 48;
constexpr Index kMaxLineCount = 256;
constexpr Index kBlockValuesPerLine = 1024;
constexpr Index kMaxCellsPerLine = 5;
constexpr Index kMinCellsPerLine = 3;

// Returns weights[point * cell_count + cell], which predict the middle cell's `scale` points from the means of
// `cell_count` cells. They are the differences of the Lagrange polynomial through the cumulative sum of the means.
std::vector<double> compute_interpolation_weights(Index cell_count, Index scale) {
  std::vector<double> weights(scale * cell_count);
  for (Index edge = 1; edge <= cell_count; ++edge) {
    const auto evaluate_basis = [&](Index point) {
      const double x = cell_count / 2 + double(point) / scale;
      double product = 1;
      for (Index other = 0; other <= cell_count; ++other) product *= other == edge ? 1 : (x - other) / (edge - other);
      return product;
    };
    for (Index point = 0; point < scale; ++point) {
      const double slope = (evaluate_basis(point + 1) - evaluate_basis(point)) * scale;
      for (Index cell = 0; cell < edge; ++cell) weights[point * cell_count + cell] += slope;
    }
  }
  return weights;
}

// Returns the values of lines of `line_length` points along `axis`, one line after another.
template <class T>
std::vector<T> sample_lines(const FieldSource<T>& field, int axis, Index line_length, Index seed) {
  const View<const T>& block = field.view;
  const Index line_count = std::clamp(get_volume(block.extent) / kBlockValuesPerLine, kMinLineCount, kMaxLineCount);
  Extent start_extent = block.extent;
  start_extent[axis] -= line_length - 1;
  std::vector<Index> offsets(line_count);
  for (Index line = 0; line < line_count; ++line) {
    for (int a = 0; a < 3; ++a)
      offsets[line] += get_low_discrepancy_index(seed * line_count + line + 1, a, start_extent[a]) * block.stride[a];
  }
  return field.gather_lines(offsets, line_length, block.stride[axis]);
}

// Returns the mean squared error along `axis`, relative to the squared range, on lines of `cell_count` cells.
template <class T>
std::optional<double> estimate_axis_mse(const FieldSource<T>& field, int axis, Index cell_count,
                                        ValidFilter<T> inlier_filter, Index seed) {
  const Index scale = field.axes[axis].scale;
  const Index line_length = cell_count * scale;
  if (field.view.extent[axis] < line_length) return std::nullopt;
  const std::vector<double> weights = compute_interpolation_weights(cell_count, scale);
  const std::vector<T> values = sample_lines(field, axis, line_length, seed);
  const Range range{inlier_filter.low, inlier_filter.high};
  const double inverse_width = 1 / range.get_width();
  const double inverse_scale = 1.0 / scale;
  Index measured_line_count = 0;
  double squared_error_sum = 0;
  double means[kMaxCellsPerLine];
  for (const T* line = values.data(); line < values.data() + values.size(); line += line_length) {
    if (!std::all_of(line, line + line_length, inlier_filter)) continue;
    ++measured_line_count;
    for (Index cell = 0; cell < cell_count; ++cell) {
      double sum = 0;
      for (Index k = 0; k < scale; ++k) sum += line[cell * scale + k] - range.low;
      means[cell] = sum * inverse_scale;
    }
    for (Index point = 0; point < scale; ++point) {
      double error = line[cell_count / 2 * scale + point] - range.low;
      for (Index cell = 0; cell < cell_count; ++cell) error -= weights[point * cell_count + cell] * means[cell];
      squared_error_sum += (error * inverse_width) * (error * inverse_width);
    }
  }
  if (!measured_line_count) return std::nullopt;
  return squared_error_sum / (measured_line_count * scale);
}

}  // namespace

// The axes' squared errors add up. An axis that is too short to measure is assumed to be like the others.
template <class T>
std::optional<double> estimate_downsampling_rmse(const FieldSource<T>& field, ValidFilter<T> inlier_filter,
                                                 Index seed) {
  const double width = double(inlier_filter.high) - inlier_filter.low;
  for (const Index cell_count : {kMaxCellsPerLine, kMinCellsPerLine}) {
    double mse_sum = 0;
    int downsampled_axis_count = 0;
    int measured_axis_count = 0;
    for (int axis = 0; axis < 3; ++axis) {
      if (field.axes[axis].scale == 1) continue;
      ++downsampled_axis_count;
      if (const auto mse = estimate_axis_mse(field, axis, cell_count, inlier_filter, seed)) {
        mse_sum += *mse;
        ++measured_axis_count;
      }
    }
    if (measured_axis_count) return std::sqrt(mse_sum * downsampled_axis_count / measured_axis_count) * width;
  }
  return std::nullopt;
}

template std::optional<double> estimate_downsampling_rmse(const FieldSource<float>&, ValidFilter<float>, Index);
template std::optional<double> estimate_downsampling_rmse(const FieldSource<double>&, ValidFilter<double>, Index);

}  // namespace insitu
