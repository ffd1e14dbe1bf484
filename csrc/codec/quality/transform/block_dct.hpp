// The orthonormal DCT-II of one block of a tile group, with fused multiply-adds. It is several times faster than
// kernels/dct.hpp, whose rounding format 1 fixes.
#pragma once

#include "codec/quality/lanes.hpp"

namespace insitu {

// `values` has at most kTileEdge points on each axis, in contiguous rows. `coefficients` is packed and padded, and
// forward_block_dct overwrites its padding.
void forward_block_dct(View<const float> values, float* coefficients);
void inverse_block_dct(const float* coefficients, View<float> values);

// The same along axis 0 alone, for any `extent`, whose planes are split evenly into runs of at most kTileEdge. The
// arrays are packed and padded, and the output's padding is overwritten.
void forward_plane_dct(const float* values, const Extent& extent, float* coefficients);
void inverse_plane_dct(const float* coefficients, const Extent& extent, float* values);

}  // namespace insitu
