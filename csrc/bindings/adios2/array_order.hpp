// Infers the order in which ADIOS2 lists the dimensions of a column-major block.
//
// Up to 2.13.0, ADIOS2 gives an operator the program's dimensions, fastest first. Later builds list them slowest first,
// with the same interface version and no flag. Only the values show which of the two layouts the memory has: with the
// wrong strides, neighbouring points lie far apart in the field.
#pragma once

#include <cmath>
#include <optional>

#include "core/layout.hpp"

namespace insitu {

// Sums |second difference| / |first differences| at about `sample_count` points of the contiguous block `values`,
// averaged over the downsampled axes of `layout`. Each term is from 0 to 1, so outliers and fill values cannot
// dominate.
template <class T>
double measure_roughness(const T* values, const Layout& layout, Index sample_count) {
  const Indices stride = get_contiguous_strides(layout.count);
  const Index size = layout.size();
  const Index sample_stride = size / sample_count | 1;
  double roughness = 0;
  int axis_count = 0;
  for (size_t axis = 0; axis < stride.size(); ++axis) {
    if (layout.scale[axis] == 1 || layout.count[axis] < 3) continue;
    ++axis_count;
    for (Index index = 0; index < size; index += sample_stride) {
      const Index position = index / stride[axis] % layout.count[axis];
      const Index centre = index + (std::clamp<Index>(position, 1, layout.count[axis] - 2) - position) * stride[axis];
      const double backward = double(values[centre]) - values[centre - stride[axis]];
      const double forward = double(values[centre + stride[axis]]) - values[centre];
      const double term = std::abs(forward - backward) / (std::abs(forward) + std::abs(backward));
      if (std::isfinite(term)) roughness += term;
    }
  }
  return roughness / std::max(axis_count, 1);
}

// Returns whether `values` are smoother in the layout `first` than in `second`. Empty if the difference is not
// significant.
inline std::optional<bool> compare_smoothness(const void* values, const Layout& first, const Layout& second,
                                              Index sample_count) {
  constexpr double kMinRelativeDifference = 0.1;
  constexpr double kMinStandardDeviations = 3;
  const auto measure_layout = [&](const Layout& layout) {
    return dispatch_float_type(layout.type, [&]<class T>(T) {
      return measure_roughness(static_cast<const T*>(values), layout, sample_count);
    });
  };
  const double first_roughness = measure_layout(first);
  const double second_roughness = measure_layout(second);
  const double total = first_roughness + second_roughness;
  const double threshold = std::max(kMinRelativeDifference * total, kMinStandardDeviations * std::sqrt(total));
  if (std::abs(first_roughness - second_roughness) <= threshold) return std::nullopt;
  return first_roughness < second_roughness;
}

}  // namespace insitu
