#include "codec/sampling/direct_error.hpp"

#include <numeric>

#include "core/simd.hpp"

namespace insitu {
namespace {

// The rows of the last plane, or the last two rows of a field with one plane. A masked point is NaN. Each row has a
// leading NaN, the left neighbour of its first point.
class RowHistory {
 public:
  explicit RowHistory(const Extent& extent)
      : extent_(extent),
        row_count_(extent[0] > 1 ? extent[1] + 1 : 2),
        values_((row_count_ + 1) * (extent[2] + 1), NAN) {}

  // Returns a row of NaN if `i` or `j` is negative.
  double* get_row(Index i, Index j) {
    const Index row = i < 0 || j < 0 ? row_count_ : (i * extent_[1] + j) % row_count_;
    return &values_[row * (extent_[2] + 1) + 1];
  }

 private:
  Extent extent_;
  Index row_count_;
  std::vector<double> values_;
};

INSITU_INLINE double square_or_zero(double value) { return value == value ? value * value : 0; }

// Keeps a sum for each column, so that the order of the additions is the same on every instruction set.
struct ColumnSums {
  explicit ColumnSums(const Extent& extent) : rows(extent), squares(extent[2]), squared_differences(extent[2]) {}

  INSITU_INLINE void add_row(Index i, Index j) {
    const double* row = rows.get_row(i, j);
    const double* above = rows.get_row(i, j - 1);
    const double* behind = rows.get_row(i - 1, j);
    double* square_sums = squares.data();
    double* difference_sums = squared_differences.data();
    const Index length = squares.size();
#pragma GCC ivdep
    for (Index k = 0; k < length; ++k) {
      square_sums[k] += square_or_zero(row[k]);
      difference_sums[k] +=
          square_or_zero(row[k] - row[k - 1]) + square_or_zero(row[k] - above[k]) + square_or_zero(row[k] - behind[k]);
    }
  }

  RowHistory rows;
  std::vector<double> squares;
  std::vector<double> squared_differences;
};

double add_columns(const std::vector<double>& sums) { return std::accumulate(sums.begin(), sums.end(), 0.0); }

}  // namespace

template <class T, class U>
DirectErrorSums sum_direct_errors(View<const T> values, ValidFilter<T> inlier_filter, View<const U> decoded,
                                  double gain) {
  const Extent extent = values.extent;
  ColumnSums value_sums(extent);
  ColumnSums error_sums(extent);
  run_vectorised([&](auto) INSITU_LAMBDA {
    for_each_index(make_box({extent[0], extent[1], 1}),
                   [=, &value_sums, &error_sums](Index i, Index j, Index) INSITU_LAMBDA {
                     double* value_row = value_sums.rows.get_row(i, j);
                     double* error_row = error_sums.rows.get_row(i, j);
                     const Index length = extent[2];
#pragma GCC ivdep
                     for (Index k = 0; k < length; ++k) {
                       const T value = values(i, j, k);
                       const double scaled_value = (inlier_filter(value) ? value : T(NAN)) * gain;
                       value_row[k] = scaled_value;
                       error_row[k] = scaled_value - decoded(i, j, k) * gain;
                     }
                     value_sums.add_row(i, j);
                     error_sums.add_row(i, j);
                   });
  });
  DirectErrorSums sums{add_columns(value_sums.squares), add_columns(error_sums.squares), {}};
  sums.gradients.squared_values = add_columns(value_sums.squared_differences);
  sums.gradients.squared_error = add_columns(error_sums.squared_differences);
  return sums;
}

template DirectErrorSums sum_direct_errors(View<const float>, ValidFilter<float>, View<const float>, double);
template DirectErrorSums sum_direct_errors(View<const float>, ValidFilter<float>, View<const double>, double);
template DirectErrorSums sum_direct_errors(View<const double>, ValidFilter<double>, View<const double>, double);

}  // namespace insitu
