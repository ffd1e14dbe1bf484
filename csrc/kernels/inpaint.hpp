// Fills masked points smoothly, so that a transform or an interpolator sees no edge at the mask's boundary.
#pragma once

#include "core/geometry.hpp"

namespace insitu {

// Replaces each NaN in `values`, a C-contiguous grid of `extent`, with a smooth continuation of the other values, or
// with `fallback` if there are none.
template <class T>
void inpaint(T* values, const Extent& extent, T fallback);

}  // namespace insitu
