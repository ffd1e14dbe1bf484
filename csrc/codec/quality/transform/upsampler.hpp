// Interpolates a tile group from the means of its cells, with polynomials that keep each cell's mean.
#pragma once

#include "codec/quality/lanes.hpp"
#include "codec/quality/transform/taps.hpp"

namespace insitu {

// The cell edges of a tile group of `extent` at a `reduction`. An axis keeps at least 6 cells.
Extent get_cell_edges(const Extent& extent, int reduction);
Extent get_cell_counts(const Extent& extent, const Extent& cell_edges);

class Upsampler {
 public:
  // Prepares the points in `box` of a tile group of `extent`. A point's value does not depend on the box. `means` is
  // packed and padded, and must outlive this. Only one upsampler may be in use on a thread.
  Upsampler(const Extent& extent, const Extent& cell_edges, const float* means, const Box& box);
  Upsampler(const Extent& extent, const Extent& cell_edges, const float* means)
      : Upsampler(extent, cell_edges, means, make_box(extent)) {}

  // Returns `columns` of `rows` of one plane, packed and padded. The result may point into `buffer`, which must have
  // that size.
  const float* get_rows(Index plane, Span rows, float* buffer) const;
  // The same, for use inside a vectorised kernel.
  INSITU_INLINE const float* interpolate_rows(Index plane, Span rows, float* buffer) const {
    const Index offset = (rows.begin - first_row_) * columns.size();
    if (!plane_taps_) return planes_ + (plane - first_plane_) * plane_pitch_ + offset;
    const Taps& taps = plane_taps_[plane];
    combine_slices(taps, planes_ + (taps.first_cell - first_plane_) * plane_pitch_ + offset, plane_pitch_,
                   rows.size() * columns.size(), buffer);
    return buffer;
  }

  const Extent extent;
  Span columns;  // They cover the box's.

 private:
  // Combines `count` elements of the slices that lie `stride` apart from `first` on.
  static INSITU_INLINE void combine_slices(const Taps taps, const float* first, Index stride, Index count,
                                           float* output) {
    for_each_padded(count, [=](Index n) INSITU_LAMBDA { output[n] = taps.combine(first + n, stride); });
  }

  const Taps* plane_taps_ = nullptr;
  const float* planes_;  // planes of cells, at full resolution along the last two axes
  Index plane_pitch_;
  Index first_plane_ = 0;
  Index first_row_ = 0;
};

}  // namespace insitu
