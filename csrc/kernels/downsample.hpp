// The fused downsampling kernel, which reduces all axes in one pass over memory.
#pragma once

#include "core/geometry.hpp"

namespace insitu {

// Writes the average of each partial cell of `block` to `coarse`, whose extent is get_coarse_extent(axes, filter).
template <class T>
void downsample(View<const T> block, const Axes& axes, Filter filter, View<T> coarse);

// Downsamples with Filter::mean, and returns the range of `block` from the same pass.
// A NaN propagates to `coarse`, but not necessarily to the range.
template <class T>
Range downsample_with_range(View<const T> block, const Axes& axes, View<T> coarse);

}  // namespace insitu
