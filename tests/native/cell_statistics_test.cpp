// Runs the GPU's per-cell code on the host, and compares it with the CPU's row-wise passes.
// It prints the number of cells that it checked, and the number of mismatches.
#include <cmath>
#include <cstdio>
#include <random>

#include "kernels/field_source.hpp"

using namespace insitu;

namespace {

constexpr int kTrialCount = 300;
constexpr int kFillValue = 77;
constexpr double kTolerance = 1e-5;

struct ComparisonCounts {
  long cell_count = 0;
  long mismatch_count = 0;
};

Axes make_random_axes(std::mt19937& generator) {
  const auto choose_value = [&](std::initializer_list<Index> choices) {
    return choices.begin()[generator() % choices.size()];
  };
  Axes axes;
  for (Axis& axis : axes) {
    const Index begin = choose_value({0, 0, 3, 8});
    const Index end = begin + choose_value({1, 7, 16, 24});
    axis = {end + choose_value({0, 5}), choose_value({1, 2, 4, 4, 5, 8}), {begin, end}};
  }
  return axes;
}

// There are only four valid values, so that constant cells occur. If `has_mask`, a third of the values are masked.
template <class T>
std::vector<T> make_random_values(Index value_count, bool has_mask, std::mt19937& generator) {
  std::vector<T> values(value_count);
  for (T& value : values) {
    if (has_mask && generator() % 3 == 0) {
      value = generator() % 2 ? NAN : kFillValue;
    } else {
      value = T(generator() % 4) / 3;
    }
  }
  return values;
}

template <class T>
void compare_random_block(std::mt19937& generator, ComparisonCounts& counts) {
  const Axes axes = make_random_axes(generator);
  const Extent extent = get_block_extent(axes);
  const bool has_mask = generator() % 2;
  const std::vector<T> values = make_random_values<T>(get_volume(extent), has_mask, generator);
  const Extent c_stride{extent[1] * extent[2], extent[2], 1};
  const Extent fortran_stride{1, extent[0], extent[0] * extent[1]};
  const View<const T> block{values.data(), extent, generator() % 2 ? c_stride : fortran_stride};
  const ValidFilter<T> valid_filter{.fill_value = kFillValue};
  const T weight = get_point_weight<T>(axes);

  const auto source = make_cpu_field_source(block, axes);
  FieldStatistics<T> expected;
  source->compute_statistics(valid_filter, false, expected);
  for (const Filter filter : {Filter::mean, Filter::trilinear}) {
    if (filter == Filter::trilinear) source->downsample_trilinear(has_mask ? &valid_filter : nullptr, expected.means);
    size_t cell_index = 0;
    for_each_index(make_box(get_coarse_extent(axes, filter)), [&](Index i, Index j, Index k) {
      const Box cell_box = get_partial_cell_box(axes, filter, get_first_cell(axes, filter), i, j, k);
      const Accumulator<T> actual = accumulate_cell(block.get_subview(cell_box), weight, valid_filter);
      const T expected_mean = expected.means[cell_index];
      const bool has_same_mean = std::isnan(expected_mean)
                                     ? actual.count == 0
                                     : std::abs(actual.get_mean(weight) - expected_mean) < kTolerance;
      counts.mismatch_count += !has_same_mean;
      if (filter == Filter::mean && !expected.is_constant.empty()) {
        counts.mismatch_count += actual.is_constant() != expected.is_constant[cell_index];
      }
      ++counts.cell_count;
      ++cell_index;
    });
  }
}

}  // namespace

int main() {
  std::mt19937 generator(0);
  ComparisonCounts counts;
  for (int trial = 0; trial < kTrialCount; ++trial) {
    compare_random_block<float>(generator, counts);
    compare_random_block<double>(generator, counts);
  }
  std::printf("%ld %ld\n", counts.cell_count, counts.mismatch_count);
}
