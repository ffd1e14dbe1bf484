// The orthonormal three-dimensional DCT-II of one transform tile.
#pragma once

#include "core/geometry.hpp"
#include "core/simd.hpp"

namespace insitu {

constexpr int kTileEdge = 32;  // The maximum length of a tile on each axis.

// The memory layout of a tile of floats. Rows are zero-padded to a multiple of the cache line, which is also the
// widest vector. Planes are padded by one more cache line, so that they map to different cache sets.
struct TileShape {
  static constexpr int kCacheLineFloats = kCacheLineBytes / sizeof(float);

  int planes;
  int rows;
  int columns;
  int pitch;        // The stride between rows.
  int plane_pitch;  // The stride between planes.

  explicit TileShape(const Extent& extent)
      : planes(extent[0]),
        rows(extent[1]),
        columns(extent[2]),
        pitch(columns > kCacheLineFloats ? kTileEdge : kCacheLineFloats),
        plane_pitch(rows * pitch + kCacheLineFloats) {}

  // Returns the number of floats, with the padding.
  int size() const { return planes * plane_pitch; }
  int get_offset(int plane, int row) const { return plane * plane_pitch + row * pitch; }
};

// The DCT matrix of one length and its transpose, both zero-padded to kTileEdge by kTileEdge.
struct DctBasis {
  Floats by_frequency;  // One row for each frequency.
  Floats by_point;      // One row for each point.
};

const DctBasis& get_dct_basis(int length);

// Both transform `input` into `output`, and overwrite `input`. Every instruction set sums in the same order, so the
// results are bit-identical on all processors.
void forward_dct(const TileShape& shape, float* input, float* output);
void inverse_dct(const TileShape& shape, float* input, float* output);

}  // namespace insitu
