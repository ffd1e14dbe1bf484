// Normalised values run from 0 to 1 across the field's range, so that no sum overflows.
#include "codec/coarse/constraints.hpp"

#include <cmath>

#include "core/simd.hpp"

namespace insitu {
namespace {

// Adjusts normalised values until their weighted sum is `target_sum`: first by a common shift, and then by
// distributing what clipping removed in proportion to each value's distance from the limit.
// for_each_value(visit) calls visit(value, weight).
template <class ForEachValue>
void adjust_to_sum(double target_sum, ForEachValue for_each_value) {
  double deficit = target_sum;
  double weight_sum = 0;
  for_each_value([&](double& value, double weight) {
    deficit -= value * weight;
    weight_sum += weight;
  });
  if (weight_sum == 0) return;
  const double shift = deficit / weight_sum;
  const double limit = shift > 0 ? 1 : 0;
  deficit = target_sum;
  double total_headroom = 0;
  for_each_value([&](double& value, double weight) {
    value = std::clamp(value + shift, 0.0, 1.0);
    deficit -= value * weight;
    total_headroom += (limit - value) * weight;
  });
  const double fraction = total_headroom == 0 ? 0 : std::clamp(deficit / total_headroom, 0.0, 1.0);
  for_each_value([&](double& value, double) { value += (limit - value) * fraction; });
}

// Like std::clamp, but NaN becomes `low`.
template <class T>
INSITU_INLINE T clip_value(T value, T low, T high) {
  value = value > low ? value : low;
  return value < high ? value : high;
}

// The cells of a block that lie in a box of it. Cell indices (u, v, w) are relative to the box.
struct BoxCells {
  Axes box_axes;  // The box, as if it were a block.
  Extent block_first_cell;
  Extent box_first_cell;
  Extent extent;
  View<const double> block_means;

  BoxCells(const Axes& axes, const double* cell_means, const Box& box) : box_axes(axes) {
    for (int axis = 0; axis < 3; ++axis)
      box_axes[axis].block = {axes[axis].block.begin + box[axis].begin, axes[axis].block.begin + box[axis].end};
    block_first_cell = get_first_cell(axes, Filter::mean);
    box_first_cell = get_first_cell(box_axes, Filter::mean);
    extent = get_coarse_extent(box_axes, Filter::mean);
    block_means = View<const double>::make_contiguous(cell_means, get_coarse_extent(axes, Filter::mean));
  }
  Extent get_global_cell(Index u, Index v, Index w) const {
    return {u + box_first_cell[0], v + box_first_cell[1], w + box_first_cell[2]};
  }
  Extent get_block_cell(Index u, Index v, Index w) const {
    const Extent cell = get_global_cell(u, v, w);
    return {cell[0] - block_first_cell[0], cell[1] - block_first_cell[1], cell[2] - block_first_cell[2]};
  }
  // Returns the C-order index among the block's cells.
  Index get_flat_index(Index u, Index v, Index w) const {
    const Extent cell = get_block_cell(u, v, w);
    return (cell[0] * block_means.extent[1] + cell[1]) * block_means.extent[2] + cell[2];
  }
  // Returns the points of `cell` along `axis`, relative to the box.
  Span get_points(int axis, Index cell) const {
    return box_axes[axis].get_partial_cell(box_first_cell[axis] + cell, Filter::mean);
  }
  bool is_partial(int axis, Index cell) const {
    return get_points(axis, cell).size() < box_axes[axis].get_support(box_first_cell[axis] + cell, Filter::mean).size();
  }
};

// Calls process(is_partial, mean, for_each_inlier) unless cell (u, v, w) is in a constant region.
// for_each_inlier(visit) calls visit(value) on the cell's inliers in `values`, which holds `box`.
template <class T, class Process>
INSITU_INLINE void process_cell(const FieldMetadata& metadata, const BoxCells& cells, View<T> values, const Box& box,
                                Index u, Index v, Index w, Process process) {
  const Extent block_cell = cells.get_block_cell(u, v, w);
  if (metadata.find_constant_region(block_cell[0], block_cell[1], block_cell[2])) return;
  const Box points{cells.get_points(0, u), cells.get_points(1, v), cells.get_points(2, w)};
  const Bitmask& mask = metadata.masked_values.mask;
  const auto for_each_inlier = [&](auto visit) INSITU_LAMBDA {
    if (!mask) return for_each_index(points, [&](Index i, Index j, Index k) INSITU_LAMBDA { visit(values(i, j, k)); });
    for_each_index(points, [&](Index i, Index j, Index k) INSITU_LAMBDA {
      if (!mask(box[0].begin + i, box[1].begin + j, box[2].begin + k)) visit(values(i, j, k));
    });
  };
  const bool is_partial = cells.is_partial(0, u) || cells.is_partial(1, v) || cells.is_partial(2, w);
  process(is_partial, cells.block_means(block_cell[0], block_cell[1], block_cell[2]), for_each_inlier);
}

// The fast path. Most cells only need a shift, which vectorises along a whole row of cells.
template <class T>
class RowShifter {
 public:
  RowShifter(const BoxCells& cells, Range range, Index column_count)
      : cells_(cells),
        range_(range),
        column_sums_(column_count),
        column_shifts_(column_count),
        column_minima_(column_count),
        column_maxima_(column_count) {
    for (Index w = 0; w < cells.extent[2]; ++w) cell_columns_.push_back(cells.get_points(2, w));
  }

  // Shifts the cells of row (u, v). Calls constrain_cell(w) instead for a partial cell, or one that would be clipped.
  template <class ConstrainCell>
  INSITU_INLINE void shift_row(View<T> values, Index u, Index v, ConstrainCell constrain_cell) {
    const Box rows{cells_.get_points(0, u), cells_.get_points(1, v), Span{0, 1}};
    const Index column_count = values.extent[2];
    const Index last_cell = cells_.extent[2] - 1;
    const T low = range_.low;
    const T high = range_.high;
    double* __restrict sums = column_sums_.data();
    T* __restrict shifts = column_shifts_.data();
    T* __restrict minima = column_minima_.data();
    T* __restrict maxima = column_maxima_.data();
    for (Index k = 0; k < column_count; ++k) {
      sums[k] = 0;
      minima[k] = high;
      maxima[k] = low;
    }
    for_each_index(rows, [&](Index i, Index j, Index) INSITU_LAMBDA {
      const T* __restrict row = values.get_row(i, j);
      for (Index k = 0; k < column_count; ++k) {
        sums[k] += double(row[k]) - low;
        minima[k] = std::min(minima[k], row[k]);
        maxima[k] = std::max(maxima[k], row[k]);
      }
    });
    const Extent first_cell = cells_.get_block_cell(u, v, 0);
    for (Index w = 0; w <= last_cell; ++w) {
      Accumulator<double> cell;
      const Span columns = cell_columns_[w];
      for (Index k = columns.begin; k < columns.end; ++k) cell.add({sums[k], 0, minima[k], maxima[k]});
      const double mean = cell.sum / double(get_volume(get_extent(rows)) * columns.size());
      const double shift = cells_.block_means(first_cell[0], first_cell[1], first_cell[2] + w) - low - mean;
      const bool stays_in_range = cell.low + shift >= low && cell.high + shift <= high;
      const bool can_shift = stays_in_range && !((w == 0 || w == last_cell) && cells_.is_partial(2, w));
      for (Index k = columns.begin; k < columns.end; ++k) shifts[k] = can_shift ? shift : 0;
      if (!can_shift) constrain_cell(w);
    }
    for_each_index(rows, [&](Index i, Index j, Index) INSITU_LAMBDA {
      T* __restrict row = values.get_row(i, j);
      for (Index k = 0; k < column_count; ++k) row[k] = clip_value(row[k] + shifts[k], low, high);
    });
  }

 private:
  const BoxCells& cells_;
  Range range_;
  std::vector<Span> cell_columns_;
  std::vector<double> column_sums_;
  std::vector<T> column_shifts_;
  std::vector<T> column_minima_;
  std::vector<T> column_maxima_;
};

// Accumulates a cell's inliers, clipped to `range`, as offsets from range.low.
template <class T, class ForEachInlier>
INSITU_INLINE Accumulator<double> accumulate_offsets(Range range, ForEachInlier for_each_inlier) {
  const T low = range.low;
  const T high = range.high;
  Accumulator<double> offsets;
  for_each_inlier([&](T& value) INSITU_LAMBDA {
    offsets.add(Accumulator<double>::from_value(clip_value(value, low, high) - range.low, 1, true));
  });
  return offsets;
}

// Shifts a cell's inliers to `mean`, or by `common_shift` if there is one, within `range`. `buffer` is scratch memory.
template <class T, class ForEachInlier>
INSITU_INLINE void shift_cell(double mean, std::optional<double> common_shift, Range range,
                              ForEachInlier for_each_inlier, std::vector<double>& buffer) {
  const T low = range.low;
  const T high = range.high;
  const Accumulator<double> offsets = accumulate_offsets<T>(range, for_each_inlier);
  const double shift = common_shift.value_or(mean - range.low - offsets.get_mean(1));
  if (offsets.low + shift >= 0 && offsets.high + shift <= range.get_width())
    return for_each_inlier([&](T& value) INSITU_LAMBDA { value = clip_value<T>(value + shift, low, high); });
  buffer.clear();
  for_each_inlier([&](T& value) { buffer.push_back((value - range.low) / range.get_width()); });
  adjust_to_sum((offsets.get_mean(1) + shift) / range.get_width() * offsets.count, [&](auto visit) {
    for (double& normalised : buffer) visit(normalised, 1);
  });
  const double* next = buffer.data();
  for_each_inlier([&](T& value) { value = clip_value<T>(range.low + *next++ * range.get_width(), low, high); });
}

}  // namespace

void constrain_cell_means(const FieldMetadata& metadata, const Axes& axes, Filter filter, bool conserve_sum,
                          std::vector<double>& cell_means) {
  const Range range = metadata.header.range;
  // Constant regions are indexed by the cells of the mean filter, which may start one cell earlier.
  Extent region_offset = get_first_cell(axes, filter);
  for (int axis = 0; axis < 3; ++axis) region_offset[axis] -= get_first_cell(axes, Filter::mean)[axis];
  std::vector<float> weights = count_inliers(metadata.masked_values.mask, axes, filter);  // 0 for a fixed cell.
  double target_sum = 0;
  size_t cell = 0;
  for_each_index(make_box(get_coarse_extent(axes, filter)), [&](Index i, Index j, Index k) {
    const ConstantRegion* region =
        metadata.find_constant_region(i + region_offset[0], j + region_offset[1], k + region_offset[2]);
    cell_means[cell] = clip_value(region ? region->value : cell_means[cell], range.low, range.high);
    const double fixed_part = region ? (cell_means[cell] - range.low) / range.get_width() : 0;
    target_sum += weights[cell] * (metadata.header.mean - fixed_part);
    if (region) weights[cell] = 0;
    ++cell;
  });
  if (!conserve_sum) return;
  const auto for_each_free_mean = [&](auto visit) {
    for (size_t index = 0; index < cell_means.size(); ++index) {
      if (weights[index] > 0) visit(cell_means[index], weights[index]);
    }
  };
  for_each_free_mean([&](double& mean, double) { mean = (mean - range.low) / range.get_width(); });
  adjust_to_sum(target_sum, for_each_free_mean);
  for_each_free_mean(
      [&](double& mean, double) { mean = clip_value(range.low + mean * range.get_width(), range.low, range.high); });
}

template <class T>
void PartialCellSums::add_block(const FieldMetadata& metadata, const Axes& axes, const double* cell_means,
                                View<T> values, const Box& box) {
  const Range range = metadata.header.range;
  const BoxCells cells(axes, cell_means, box);
  for_each_index(make_box(cells.extent), [&](Index u, Index v, Index w) {
    process_cell(metadata, cells, values, box, u, v, w, [&](bool is_partial, double mean, auto for_each_inlier) {
      if (!is_partial) return;
      const Accumulator<double> offsets = accumulate_offsets<T>(range, for_each_inlier);
      if (offsets.count == 0) return;
      Cell& cell = cells_[cells.get_global_cell(u, v, w)];
      cell.sum_deficit += (mean - range.low - offsets.get_mean(1)) * offsets.count;
      cell.point_count += offsets.count;
      cell.allowed_shifts = {std::max(cell.allowed_shifts.low, -offsets.get_mean(1)),
                             std::min(cell.allowed_shifts.high, range.get_width() - offsets.get_mean(1))};
    });
  });
}

std::optional<double> PartialCellSums::find_common_shift(const Extent& global_cell) const {
  const auto entry = cells_.find(global_cell);
  if (entry == cells_.end()) return std::nullopt;
  const Cell& cell = entry->second;
  const double shift = cell.sum_deficit / cell.point_count;
  return cell.allowed_shifts.low <= shift && shift <= cell.allowed_shifts.high ? std::optional(shift) : std::nullopt;
}

template <class T>
void constrain_values(const FieldMetadata& metadata, const Axes& axes, const double* cell_means,
                      const PartialCellSums& partial_cell_sums, View<T> values, const Box& box) {
  const Range range = metadata.header.range;
  const BoxCells cells(axes, cell_means, box);
  RowShifter<T> row_shifter(cells, range, values.extent[2]);
  std::vector<double> buffer;
  const auto constrain_cell = [&](Index u, Index v, Index w) {
    process_cell(metadata, cells, values, box, u, v, w, [&](bool is_partial, double mean, auto for_each_inlier) {
      if (const double* residual = metadata.boundary_residuals.find_residuals(cells.get_flat_index(u, v, w))) {
        constexpr double kWeight = BoundaryResiduals::kBlendWeight;
        for_each_inlier([&](T& value) {
          value = clip_value((1 - kWeight) * value + kWeight * (mean + *residual++), range.low, range.high);
        });
      }
      const auto common_shift =
          is_partial ? partial_cell_sums.find_common_shift(cells.get_global_cell(u, v, w)) : std::nullopt;
      shift_cell<T>(mean, common_shift, range, for_each_inlier, buffer);
    });
  };
  run_vectorised([&](auto) INSITU_LAMBDA {
    for_each_index(make_box({cells.extent[0], cells.extent[1], 1}), [&](Index u, Index v, Index) INSITU_LAMBDA {
      const Box rows{cells.get_points(0, u), cells.get_points(1, v), Span{0, 1}};
      for_each_index(rows, [&](Index i, Index j, Index) INSITU_LAMBDA {
        T* row = values.get_row(i, j);
        const T low = range.low;
        const T high = range.high;
        const Index stride = values.stride[2];
        const Index column_count = values.extent[2];
        for (Index k = 0; k < column_count; ++k) row[k * stride] = clip_value(row[k * stride], low, high);
      });
      if (!cell_means) return;
      if (values.stride[2] == 1 && !metadata.masked_values.mask && !cells.is_partial(0, u) && !cells.is_partial(1, v))
        return row_shifter.shift_row(values, u, v, [&](Index w) { constrain_cell(u, v, w); });
      for (Index w = 0; w < cells.extent[2]; ++w) constrain_cell(u, v, w);
    });
  });
  metadata.restore_exact_values(values, axes, box);
}

template void PartialCellSums::add_block(const FieldMetadata&, const Axes&, const double*, View<float>, const Box&);
template void PartialCellSums::add_block(const FieldMetadata&, const Axes&, const double*, View<double>, const Box&);
template void constrain_values(const FieldMetadata&, const Axes&, const double*, const PartialCellSums&, View<float>,
                               const Box&);
template void constrain_values(const FieldMetadata&, const Axes&, const double*, const PartialCellSums&, View<double>,
                               const Box&);

}  // namespace insitu
