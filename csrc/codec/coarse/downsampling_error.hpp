// Estimates the error of downsampling, from which rate control derives the quantiser steps.
#pragma once

#include <optional>

#include "kernels/field_source.hpp"

namespace insitu {

// Returns the RMSE of polynomial interpolation from cell means, measured on short lines of `field` whose positions
// depend on `seed`. Returns nothing if no line consists of inliers. `inlier_filter` must be narrowed to their range.
template <class T>
std::optional<double> estimate_downsampling_rmse(const FieldSource<T>& field, ValidFilter<T> inlier_filter, Index seed);

}  // namespace insitu
