// The geometry of a scalar field on three axes. A field with fewer axes gets leading axes of length 1.
// The constexpr functions also run on a GPU.
#pragma once

#include <algorithm>
#include <array>
#include <concepts>
#include <cstdint>
#include <limits>
#include <vector>

#define INSITU_INLINE inline __attribute__((always_inline))
#define INSITU_LAMBDA __attribute__((always_inline))

namespace insitu {

using Index = std::int64_t;
using Extent = std::array<Index, 3>;

constexpr Index ceil_div(Index dividend, Index divisor) { return (dividend + divisor - 1) / divisor; }

// Returns the number of points in a grid of `extent`.
constexpr Index get_volume(const Extent& extent) { return extent[0] * extent[1] * extent[2]; }

// The downsampling filter.
enum class Filter : std::uint8_t { mean, trilinear };

// The indices [begin, end).
struct Span {
  Index begin = 0;
  Index end = 0;

  constexpr Index size() const { return std::max<Index>(end - begin, 0); }
  // Returns the intersection with `other`.
  constexpr Span operator&(Span other) const { return {std::max(begin, other.begin), std::min(end, other.end)}; }
};

using Box = std::array<Span, 3>;

constexpr Extent get_extent(const Box& box) { return {box[0].size(), box[1].size(), box[2].size()}; }

// Returns the box of `extent` that starts at the origin.
constexpr Box make_box(const Extent& extent) { return {Span{0, extent[0]}, Span{0, extent[1]}, Span{0, extent[2]}}; }

// Calls visit(i, j, k) for each index of `box`, in C order.
template <class Visit>
INSITU_INLINE constexpr void for_each_index(const Box& box, Visit visit) {
  for (Index i = box[0].begin; i < box[0].end; ++i) {
    for (Index j = box[1].begin; j < box[1].end; ++j) {
      for (Index k = box[2].begin; k < box[2].end; ++k) visit(i, j, k);
    }
  }
}

// Partitions a grid of `extent` into the minimum number of near-equal boxes of at most `max_extent`, in C order.
inline std::vector<Box> split_evenly(const Extent& extent, const Extent& max_extent) {
  Extent box_counts;
  for (int axis = 0; axis < 3; ++axis) box_counts[axis] = ceil_div(extent[axis], max_extent[axis]);
  const auto get_span = [&](int axis, Index index) {
    return Span{index * extent[axis] / box_counts[axis], (index + 1) * extent[axis] / box_counts[axis]};
  };
  std::vector<Box> boxes;
  for_each_index(make_box(box_counts),
                 [&](Index i, Index j, Index k) { boxes.push_back({get_span(0, i), get_span(1, j), get_span(2, k)}); });
  return boxes;
}

// One axis of a block. Coarse cells are aligned to the global grid, and the last may be shorter than `scale`.
struct Axis {
  Index length = 1;  // The number of points of the global grid.
  Index scale = 1;   // The number of points per cell.
  Span block{0, 1};  // The block's points, in global indices.

  // Returns the number of cells of the global grid.
  constexpr Index get_cell_count() const { return ceil_div(length, scale); }

  // Returns the global indices that `filter` averages for `cell`. Both filters are unweighted averages: `mean` over
  // the full cell, and `trilinear`, which interpolates at the cell's centre, over its middle one or two points.
  constexpr Span get_support(Index cell, Filter filter) const {
    const Span points{cell * scale, std::min((cell + 1) * scale, length)};
    if (filter == Filter::mean) return points;
    return {points.begin + (points.size() - 1) / 2, points.begin + points.size() / 2 + 1};
  }

  // Returns the partial cell: the intersection of the support of `cell` with the block, in block-local indices.
  constexpr Span get_partial_cell(Index cell, Filter filter) const {
    const Span intersection = get_support(cell, filter) & block;
    return {intersection.begin - block.begin, intersection.end - block.begin};
  }

  // Returns the cells whose support under `filter` intersects the block.
  constexpr Span get_cells(Filter filter) const {
    Span cells{block.begin / scale, ceil_div(block.end, scale)};
    if (cells.size() && !get_partial_cell(cells.begin, filter).size()) ++cells.begin;
    if (cells.size() && !get_partial_cell(cells.end - 1, filter).size()) --cells.end;
    return cells;
  }
};

using Axes = std::array<Axis, 3>;

// Returns the extent of the block's coarse grid under `filter`.
constexpr Extent get_coarse_extent(const Axes& axes, Filter filter) {
  return {axes[0].get_cells(filter).size(), axes[1].get_cells(filter).size(), axes[2].get_cells(filter).size()};
}

constexpr Extent get_block_extent(const Axes& axes) {
  return get_extent({axes[0].block, axes[1].block, axes[2].block});
}

// A non-owning strided view. Strides count elements, and may be negative.
template <class T>
struct View {
  T* data;
  Extent extent;
  Extent stride;

  // Returns the view of `data` as a C-contiguous array of `extent`.
  static constexpr View make_contiguous(T* data, const Extent& extent) {
    return {data, extent, {extent[1] * extent[2], extent[2], 1}};
  }

  constexpr T* get_row(Index i, Index j) const { return data + i * stride[0] + j * stride[1]; }
  constexpr T& operator()(Index i, Index j, Index k) const { return get_row(i, j)[k * stride[2]]; }

  constexpr View get_subview(const Box& box) const {
    return {&(*this)(box[0].begin, box[1].begin, box[2].begin), get_extent(box), stride};
  }

  template <std::same_as<const T> U>
  constexpr operator View<U>() const {
    return {data, extent, stride};
  }
};

// Transposes `block` so that its absolute strides decrease, with axes of length 1 first.
// Applies the same permutation to `axes` and `companion`.
template <class T, class U>
void sort_axes_by_stride(View<const T>& block, Axes& axes, View<U>& companion) {
  const auto get_sort_key = [&](int axis) {
    if (block.extent[axis] == 1) return std::numeric_limits<Index>::max();
    return std::max(block.stride[axis], -block.stride[axis]);
  };
  for (const int axis : {0, 1, 0}) {  // A sorting network for three keys.
    if (get_sort_key(axis) >= get_sort_key(axis + 1)) continue;
    std::swap(axes[axis], axes[axis + 1]);
    for (Extent* values : {&block.extent, &block.stride, &companion.extent, &companion.stride}) {
      std::swap((*values)[axis], (*values)[axis + 1]);
    }
  }
}

// Returns `view`, transposed as by sort_axes_by_stride.
template <class T>
View<const T> sort_view_by_stride(View<const T> view) {
  Axes unused_axes;
  View<const T> unused_companion = view;
  sort_axes_by_stride(view, unused_axes, unused_companion);
  return view;
}

// The closed interval of values [low, high].
struct Range {
  static constexpr double kFarWidths = 16;

  double low;
  double high;

  double get_midpoint() const { return low / 2 + high / 2; }
  double get_width() const { return high - low; }
  bool has_width() const { return low < high; }

  // Whether `value` is more than kFarWidths widths outside the range, as an undeclared fill value typically is.
  bool is_far_from(double value) const {
    return has_width() && std::max(value - high, low - value) / kFarWidths > get_width();
  }
};

}  // namespace insitu
