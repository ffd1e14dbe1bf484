// Cheap tests of a field's values, which select the protections that apply when no quality option is given.
#pragma once

#include <cmath>

#include "core/hash.hpp"
#include "kernels/cuda/field_source.hpp"

namespace insitu {

// Returns those of the values at `probe_count` scattered points of `field` that pass `filter`.
template <class T>
std::vector<T> sample_values(const FieldSource<T>& field, ValidFilter<T> filter, Index probe_count) {
  std::vector<Index> offsets(probe_count);
  for (Index probe = 0; probe < probe_count; ++probe) {
    for (int axis = 0; axis < 3; ++axis)
      offsets[probe] += get_low_discrepancy_index(probe + 1, axis, field.view.extent[axis]) * field.view.stride[axis];
  }
  std::vector<T> values = field.gather_lines(offsets, 1, 0);
  std::erase_if(values, [&](T value) { return !filter(value); });
  return values;
}

// Returns a range that contains the 5th and 95th percentiles of the values of `field` that pass `filter`, with a
// margin for the sampling error. It returns `full_range` if the sample holds too few of those values.
template <class T>
Range estimate_central_range(const FieldSource<T>& field, ValidFilter<T> filter, Range full_range) {
  constexpr Index kProbeCount = 1024;
  constexpr size_t kTailDivisor = 32;
  std::vector<T> values = sample_values(field, filter, kProbeCount);
  const size_t tail_count = values.size() / kTailDivisor;
  if (tail_count < kProbeCount / kTailDivisor / 4) return full_range;
  const auto select_value = [&](size_t rank) {
    std::ranges::nth_element(values, values.begin() + rank);
    return double(values[rank]);
  };
  return {select_value(tail_count), select_value(values.size() - 1 - tail_count)};
}

// Returns whether all values of `field` that pass `inlier_filter`, whose limits are their range, are whole numbers
// with a magnitude below `limit`. Only a field whose limits and sample pass is read in full.
template <class T>
bool has_only_whole_numbers(const FieldSource<T>& field, ValidFilter<T> inlier_filter, double limit) {
  constexpr Index kProbeCount = 64;
  const auto is_whole = [&](T value) { return std::abs(value) < limit && value == T(std::int32_t(value)); };
  if (!is_whole(inlier_filter.low) || !is_whole(inlier_filter.high)) return false;
  if (!std::ranges::all_of(sample_values(field, inlier_filter, kProbeCount), is_whole)) return false;
  if (field.device) return !has_fraction_on_device(field.view, inlier_filter, *field.device);
  const View<const T> values = sort_view_by_stride(field.view);
  for (Index row = 0; row < values.extent[0] * values.extent[1]; ++row) {
    const T* first = values.get_row(row / values.extent[1], row % values.extent[1]);
    for (Index k = 0; k < values.extent[2]; ++k) {
      const T value = first[k * values.stride[2]];
      if (inlier_filter(value) && !is_whole(value)) return false;
    }
  }
  return true;
}

}  // namespace insitu
