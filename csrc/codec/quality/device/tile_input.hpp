// Reads a tile group from the caller's array, fills in its masked points, and averages its cells.
#pragma once

#include "codec/quality/device/tile_levels.hpp"

namespace insitu::device {

// Writes the normalised values of `tile` to `truth`.
template <class T, class Executor>
INSITU_KERNEL void load_values(Executor executor, const FieldInput& input, const TilePlan& tile, float* truth) {
  // A thread loads several rows before it stores any, which hides the memory's latency.
  constexpr int kRowCount = 8;
  const Shape extent = tile.extent;
  const Shape strips{extent[0], count_parts(extent[1], kRowCount), extent[2]};
  const Extent stride = input.stride;
  const T* first = static_cast<const T*>(input.values);
  for (int axis = 0; axis < 3; ++axis) first += tile.origin[axis] * stride[axis];
  const double offset = input.normalization.offset;
  const double gain = 1 / input.normalization.unit;
  executor.for_each(get_size(strips), [=](int index) {
    const Shape strip = get_position(strips, index);
    const T* column = first + strip[0] * stride[0] + strip[2] * stride[2];
    T values[kRowCount];
    INSITU_UNROLL
    for (int n = 0; n < kRowCount; ++n)
      values[n] = column[std::min(strip[1] * kRowCount + n, extent[1] - 1) * stride[1]];
    INSITU_UNROLL
    for (int n = 0; n < kRowCount; ++n) {
      const int row = strip[1] * kRowCount + n;
      if (row < extent[1]) truth[get_offset(extent, strip[0], row, strip[2])] = float((values[n] - offset) * gain);
    }
  });
}

constexpr Shape get_half_shape(const Shape& shape) {
  return {(shape[0] + 1) / 2, (shape[1] + 1) / 2, (shape[2] + 1) / 2};
}

// Sets each cell of `means` to the mean of its up to eight points in `values` of `extent` that are not NaN.
template <class Executor>
INSITU_KERNEL void halve_grid(Executor executor, const float* values, Shape extent, float* means) {
  const Shape half = get_half_shape(extent);
  executor.for_each(get_size(half), [=](int index) {
    const Shape cell = get_position(half, index);
    float sum = 0;
    float count = 0;
    for (int corner = 0; corner < 8; ++corner) {
      const Shape point{2 * cell[0] + corner / 4, 2 * cell[1] + corner / 2 % 2, 2 * cell[2] + corner % 2};
      if (point[0] == extent[0] || point[1] == extent[1] || point[2] == extent[2]) continue;
      const float value = values[get_offset(extent, point[0], point[1], point[2])];
      sum += replace_nan(value);
      count += value == value;
    }
    means[index] = count > 0 ? sum / count : kExempt;
  });
}

// Copies `values` of `extent` to `filled`. A NaN takes its cell's value in `parents`, and is then smoothed by red-black
// Gauss-Seidel sweeps of Laplace's equation.
template <class Executor>
INSITU_KERNEL void fill_grid(Executor executor, const float* values, Shape extent, const float* parents,
                             float* filled) {
  constexpr int kSweepCount = 3;
  executor.for_each(get_size(extent), [=](int index) {
    const Shape point = get_position(extent, index);
    const float parent =
        replace_nan(parents[get_offset(get_half_shape(extent), point[0] / 2, point[1] / 2, point[2] / 2)]);
    filled[index] = values[index] == values[index] ? values[index] : parent;
  });
  for (int sweep = 0; sweep < 2 * kSweepCount; ++sweep) {
    executor.for_each(get_size(extent), [=](int index) {
      if (values[index] == values[index]) return;
      const Shape point = get_position(extent, index);
      if ((point[0] + point[1] + point[2] + sweep) % 2) return;
      const Shape strides{extent[1] * extent[2], extent[2], 1};
      float sum = 0;
      int count = 0;
      INSITU_UNROLL
      for (int axis = 0; axis < 3; ++axis) {
        if (point[axis] > 0) sum += filled[index - strides[axis]];
        if (point[axis] + 1 < extent[axis]) sum += filled[index + strides[axis]];
        count += (point[axis] > 0) + (point[axis] + 1 < extent[axis]);
      }
      filled[index] = sum / float(count);
    });
  }
}

// Fills the workspace's `filled` from its `truth` of `extent`, which has several points, by cascadic multigrid.
template <class Executor>
INSITU_KERNEL void inpaint_tile(Executor executor, Shape extent, const Workspace& workspace) {
  // Levels from 1 on follow each other in the scratch arrays: with NaN in the first, and filled in the second.
  const auto get_shape = [=](int level) {
    return Shape{count_parts(extent[0], 1 << level), count_parts(extent[1], 1 << level),
                 count_parts(extent[2], 1 << level)};
  };
  int level = 0;
  int offset = 0;  // of the next level
  const float* values = workspace.truth;
  for (; get_size(get_shape(level)) > 1; ++level) {
    halve_grid(executor, values, get_shape(level), workspace.scratch[0] + offset);
    values = workspace.scratch[0] + offset;
    offset += get_size(get_shape(level + 1));
  }
  const float* parents = values;
  --offset;
  for (--level; level > 0; --level) {
    offset -= get_size(get_shape(level));
    fill_grid(executor, workspace.scratch[0] + offset, get_shape(level), parents, workspace.scratch[1] + offset);
    parents = workspace.scratch[1] + offset;
  }
  fill_grid(executor, workspace.truth, extent, parents, workspace.filled);
}

// Sets the workspace's `truth`, and returns the values to transform.
template <class Executor>
INSITU_KERNEL const float* load_tile(Executor executor, const FieldInput& input, const TilePlan& tile,
                                     const Workspace& workspace) {
  float* truth = workspace.truth;
  float* filled = workspace.filled;
  if (input.level_map) {
    load_levels(executor, input, tile, truth);
  } else if (input.is_double) {
    load_values<double>(executor, input, tile, truth);
  } else {
    load_values<float>(executor, input, tile, truth);
  }
  const Shape extent = tile.extent;
  const Extent origin = tile.origin;
  bool is_filled = false;
  if (const BitGrid mask = input.mask; mask.words) {
    const auto mark_masked = [=](int index) {
      const Shape point = get_position(extent, index);
      const bool is_masked = mask(origin[0] + point[0], origin[1] + point[1], origin[2] + point[2]);
      if (is_masked) truth[index] = kExempt;
      return std::array{float(is_masked)};
    };
    is_filled = executor.reduce(get_size(extent), mark_masked, Maximum())[0] > 0;
    if (is_filled) inpaint_tile(executor, extent, workspace);
  }
  const BitGrid cells = input.constant_cells;
  if (!cells.words) return is_filled ? filled : truth;
  const Shape scale = input.cell_scale;
  Extent first_cell;
  Shape phase;
  for (int axis = 0; axis < 3; ++axis) {
    first_cell[axis] = (origin[axis] + input.cell_phase[axis]) / scale[axis];
    phase[axis] = (origin[axis] + input.cell_phase[axis]) % scale[axis];
  }
  executor.for_each(get_size(extent), [=](int index) {
    const Shape point = get_position(extent, index);
    const auto get_cell = [&](int axis) { return first_cell[axis] + (phase[axis] + point[axis]) / scale[axis]; };
    if (!is_filled) filled[index] = truth[index];
    if (cells(get_cell(0), get_cell(1), get_cell(2))) truth[index] = kExempt;
  });
  return filled;
}

// Writes the means of `cells` in `values` of `extent` to the workspace's `coefficients`.
template <class Executor>
INSITU_KERNEL void average_cells(Executor executor, const float* values, Shape extent, const CellPlan& cells,
                                 const Workspace& workspace) {
  const Shape edges = cells.edges;
  const Shape counts = cells.counts;
  const Shape columns{counts[0], counts[1], extent[2]};
  float* means = workspace.coefficients;
  float* column_means = edges[2] > 1 ? workspace.scratch[0] : means;
  executor.for_each(get_size(columns), [=](int index) {
    const Shape column = get_position(columns, index);
    const int plane_count = std::min(edges[0], extent[0] - column[0] * edges[0]);
    const int row_count = std::min(edges[1], extent[1] - column[1] * edges[1]);
    const float* first = values + get_offset(extent, column[0] * edges[0], column[1] * edges[1], column[2]);
    float sum = 0;
    for (int plane = 0; plane < plane_count; ++plane) {
      float terms[1 << kMaxReduction];
      INSITU_UNROLL
      for (int row = 0; row < 1 << kMaxReduction; ++row)
        terms[row] = row < row_count ? first[get_offset(extent, plane, row, 0)] : 0;
      INSITU_UNROLL
      for (const float term : terms) sum += term;
    }
    column_means[index] = sum / float(plane_count * row_count);
  });
  if (edges[2] == 1) return;
  executor.for_each(get_size(counts), [=](int index) {
    const int row = index / counts[2];
    const int begin = (index - row * counts[2]) * edges[2];
    const int end = std::min(begin + edges[2], extent[2]);
    float sum = 0;
    for (int k = begin; k < end; ++k) sum += column_means[row * extent[2] + k];
    means[index] = sum / float(end - begin);
  });
}

}  // namespace insitu::device
