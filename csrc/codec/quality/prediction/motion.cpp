#include "codec/quality/prediction/motion.hpp"

#include <cmath>

namespace insitu {
namespace {

constexpr Index kCellEdge = 4;
constexpr Index kMinMovingLength = 8;  // nothing moves along a shorter axis
constexpr int kMaxDisplacement = 8;
constexpr int kStencilRadius = 3;
constexpr float kMaxFraction = 2;         // of a displacement, beyond its run's whole shift
constexpr float kGradientDamping = 0.3f;  // keeps a sharp front from setting the flow of all its neighbours
// A ridge draws each cell's flow towards its neighbours' previous flow, times kFlowDecay.
constexpr float kAbsoluteRidge = 0.004f;
constexpr float kRelativeRidge = 0.003f;
constexpr float kFlowDecay = 0.9375f;

// The two cells around a point along one axis, and the weight of the second.
struct CellPair {
  Index first;
  Index second;
  float weight;

  CellPair(Index point, Index cell_count) {
    const Index eighths = std::clamp<Index>(2 * point - 3, 0, 8 * (cell_count - 1));
    first = eighths / 8;
    second = std::min(first + 1, cell_count - 1);
    weight = float(eighths % 8) * 0.125f;
  }
};

// Stirling's form of the polynomial through seven consecutive values, at `t` from the middle one.
INSITU_INLINE float interpolate_stencil(const float* const* taps, Index k, float t) {
  const float centre = taps[3][k];
  const float odd1 = taps[4][k] - taps[2][k];
  const float odd2 = taps[5][k] - taps[1][k];
  const float odd3 = taps[6][k] - taps[0][k];
  const float even1 = (taps[4][k] + taps[2][k]) - 2 * centre;
  const float even2 = (taps[5][k] + taps[1][k]) - 2 * centre;
  const float even3 = (taps[6][k] + taps[0][k]) - 2 * centre;
  const auto fma = [](float a, float b, float c) INSITU_LAMBDA { return __builtin_fmaf(a, b, c); };
  const float third = fma(t * 0.5f, fma(-4, even1, even2), fma(-2, odd1, odd2));
  const float fifth = fma(t * (1.f / 3), fma(15, even1, fma(-6, even2, even3)), fma(5, odd1, fma(-4, odd2, odd3)));
  const float square = t * t;
  const float higher = fma(fma(square, 0.05f, -0.2f), fifth, third);
  return fma(0.5f * t, fma(fma(square, 1.f / 6, -1.f / 6), higher, fma(t, even1, odd1)), centre);
}

// Filters `values` with [1, 2, 1] / 4 along every axis, repeating the values at the ends.
void smooth_cells(Floats& values, const Extent& counts) {
  thread_local Floats smoothed;
  smoothed.resize(values.size());
  Index inner = get_volume(counts);
  for (const Index length : counts) {
    const Index line_size = inner;
    inner /= length;
    if (length == 1) continue;
    const float* source = values.data();
    float* target = smoothed.data();
    const auto filter = [=](Index i, Index before, Index after) INSITU_LAMBDA {
      target[i] = 0.25f * (source[i - before] + source[i + after]) + 0.5f * source[i];
    };
    map_elements(get_volume(counts) - 2 * inner, [=](Index i) INSITU_LAMBDA { filter(i + inner, inner, inner); });
    for (Index line = 0; line < get_volume(counts); line += line_size) {
      for (Index i = line; i < line + inner; ++i) {
        filter(i, 0, inner);
        filter(i + line_size - inner, inner, 0);
      }
    }
    values.swap(smoothed);
  }
}

// Averages a moment over each cell's neighbours. A plane has fewer, so its window is wider, and has a tail that
// carries the flow into regions without gradients.
void apply_window(Floats& moment, const Extent& counts) {
  constexpr int kTailPasses = 8;
  smooth_cells(moment, counts);
  if (counts[0] > 1) return;
  smooth_cells(moment, counts);
  thread_local Floats tail;
  tail = moment;
  for (int pass = 0; pass < kTailPasses; ++pass) smooth_cells(tail, counts);
  map_elements(get_volume(counts),
               [sums = moment.data(), wide = tail.data()](Index c) INSITU_LAMBDA { sums[c] += 0.5f * wide[c]; });
}

}  // namespace

FlowField::FlowField(const Extent& extent) : extent_(extent) {
  for (int axis = 0; axis < 3; ++axis) cell_counts_[axis] = ceil_div(extent[axis], kCellEdge);
  displacements_.fill(Floats(get_volume(cell_counts_)));
}

void FlowField::warp_axis(int axis, const float* source, float* target) const {
  constexpr Index kMargin = kMaxDisplacement + kStencilRadius;
  const Index plane_count = extent_[0];
  const Index row_count = extent_[1];
  const Index length = extent_[2];
  thread_local Floats buffer;
  // The displacements at full resolution along the last axis, then those of one plane, one row, and a padded row.
  const Index plane_size = cell_counts_[1] * length;
  float* stretched = reserve_padded(buffer, (cell_counts_[0] + 1) * plane_size + length + 4 * kLaneCount);
  float* plane = stretched + cell_counts_[0] * plane_size;
  float* padded_row = plane + plane_size + 2 * kLaneCount;
  for (Index k = 0; k < length; ++k) {
    const CellPair cells(k, cell_counts_[2]);
    for (Index row = 0; row < cell_counts_[0] * cell_counts_[1]; ++row) {
      const float* values = &displacements_[axis][row * cell_counts_[2]];
      stretched[row * length + k] = values[cells.first] + cells.weight * (values[cells.second] - values[cells.first]);
    }
  }
  // The offset of each position along the axis. Those beyond its ends repeat the end's.
  std::vector<Index> offset_table;
  for (Index position = -kMargin; position < (axis == 2 ? 1 : extent_[axis]) + kMargin; ++position) {
    const Index stride = axis == 0 ? row_count * length : length;
    offset_table.push_back(axis == 2 ? position : std::clamp<Index>(position, 0, extent_[axis] - 1) * stride);
  }
  // Each run of 16 points in a row of cells shares a whole shift, so its taps are contiguous.
  const Index run_count = ceil_div(length, kLaneCount);
  std::vector<int> shifts;
  for_each_index(make_box({cell_counts_[0], cell_counts_[1], run_count}), [&](Index i, Index j, Index run) {
    const Index middle = (run * kLaneCount + std::min((run + 1) * kLaneCount, length)) / 2;
    const float typical = stretched[i * plane_size + j * length + middle];
    shifts.push_back(int(typical + (kMaxDisplacement + 0.5f)) - kMaxDisplacement);
  });
  volatile float opaque_limit = kMaxFraction;  // A known constant makes GCC compute both sides of the clamp.
  run_vectorised([&, length, limit = opaque_limit](auto) INSITU_LAMBDA {
    for (Index i = 0; i < plane_count; ++i) {
      const CellPair planes(i, cell_counts_[0]);
      const float* front = stretched + planes.first * plane_size;
      const float* back = stretched + planes.second * plane_size;
      for_each_element(plane_size,
                       [=](Index n) INSITU_LAMBDA { plane[n] = front[n] + planes.weight * (back[n] - front[n]); });
      for (Index j = 0; j < row_count; ++j) {
        const CellPair rows(j, cell_counts_[1]);
        const float* upper = plane + rows.first * length;
        const float* lower = plane + rows.second * length;
        const float* line = source + (axis == 0 ? 0 : i) * row_count * length + (axis == 1 ? 0 : j) * length;
        float* output = target + (i * row_count + j) * length;
        if (axis == 2) {
          for_each_lane([=, first = line[0]](int lane) INSITU_LAMBDA { padded_row[lane - kLaneCount] = first; });
          for_each_padded(length, [=](Index k) INSITU_LAMBDA { padded_row[k] = line[k]; });
          for_each_lane([=, last = line[length - 1]](int lane) INSITU_LAMBDA { padded_row[length + lane] = last; });
          line = padded_row;
        }
        const Index* offsets = &offset_table[kMargin - kStencilRadius + (axis == 0 ? i : axis == 1 ? j : 0)];
        const int* row_shifts = &shifts[(i / kCellEdge * cell_counts_[1] + j / kCellEdge) * run_count];
        for (Index run = 0; run < run_count; ++run) {
          const int shift = row_shifts[run];
          const float* taps[2 * kStencilRadius + 1];
#pragma GCC unroll 7
          for (int tap = 0; tap <= 2 * kStencilRadius; ++tap) taps[tap] = line + offsets[tap - shift];
          for_each_lane([&](int lane) INSITU_LAMBDA {
            const Index k = run * kLaneCount + lane;
            const float displacement = upper[k] + rows.weight * (lower[k] - upper[k]);
            output[k] = interpolate_stencil(taps, k, clamp_value(float(shift) - displacement, -limit, limit));
          });
        }
      }
    }
  });
}

void FlowField::warp(const float* source, float* target) const {
  thread_local Floats buffer;
  float* scratch = reserve_padded(buffer, get_volume(extent_));
  int pass_count = std::ranges::count_if(extent_, [](Index length) { return length >= kMinMovingLength; });
  if (pass_count == 0) std::copy_n(source, get_volume(extent_), target);
  for (int axis = 0; axis < 3; ++axis) {
    if (extent_[axis] < kMinMovingLength) continue;
    float* output = pass_count-- % 2 ? target : scratch;
    warp_axis(axis, source, output);
    source = output;
  }
}

FlowField FlowField::get_reversed() const {
  FlowField reversed = *this;
  for (Floats& displacements : reversed.displacements_) {
    for (float& displacement : displacements) displacement = -displacement;
  }
  return reversed;
}

void FlowField::sum_moments(const float* warped, const float* later, float noise, Moments& moments) const {
  const Index plane_count = extent_[0];
  const Index row_count = extent_[1];
  const Index length = extent_[2];
  const Index cell_count = get_volume(cell_counts_);
  thread_local Floats buffer;
  for (Floats& moment : moments) moment.resize(cell_count);
  const Index pitch = ceil_div(length, kLaneCount) * kLaneCount;
  float* sums = reserve_padded(buffer, (kMomentCount + 1) * pitch);
  float* along_row = sums + kMomentCount * pitch;
  const float inverse_noise = 1 / noise;
  // Gradients are central differences of the mean of both steps, in units of the noise.
  const auto get_gain = [&](int axis, Index span) {
    return extent_[axis] < kMinMovingLength ? 0 : 0.5f * inverse_noise / span;
  };
  run_vectorised([&](auto) INSITU_LAMBDA {
    for_each_index(make_box({cell_counts_[0], cell_counts_[1], 1}), [&](Index cell_i, Index cell_j,
                                                                        Index) INSITU_LAMBDA {
      std::fill_n(sums, kMomentCount * pitch, 0.f);
      const Box rows{Span{cell_i * kCellEdge, std::min((cell_i + 1) * kCellEdge, plane_count)},
                     Span{cell_j * kCellEdge, std::min((cell_j + 1) * kCellEdge, row_count)}, Span{0, 1}};
      for_each_index(rows, [&](Index i, Index j, Index) INSITU_LAMBDA {
        const float* a = warped + (i * row_count + j) * length;
        const float* b = later + (i * row_count + j) * length;
        const auto get_difference = [=](Index before, Index after)
                                        INSITU_LAMBDA { return (a[after] - a[before]) + (b[after] - b[before]); };
        const Index front = (i > 0) * row_count * length;
        const Index back = (i + 1 < plane_count) * row_count * length;
        const Index upper = (j > 0) * length;
        const Index lower = (j + 1 < row_count) * length;
        const float gains[] = {get_gain(0, front && back ? 2 : 1), get_gain(1, upper && lower ? 2 : 1), get_gain(2, 2)};
        for_each_padded(length - 2, [&](Index k) INSITU_LAMBDA { along_row[k + 1] = get_difference(k, k + 2); });
        along_row[0] = length > 1 ? 2 * get_difference(0, 1) : 0;
        along_row[length - 1] = length > 1 ? 2 * get_difference(length - 2, length - 1) : 0;
        for_each_padded(length, [&](Index k) INSITU_LAMBDA {
          const float z = gains[0] * get_difference(k - front, k + back);
          const float y = gains[1] * get_difference(k - upper, k + lower);
          const float x = gains[2] * along_row[k];
          const float residual = (a[k] - b[k]) * inverse_noise;
          const float terms[] = {z * z, z * y, z * x, y * y, y * x, x * x, z * residual, y * residual, x * residual};
#pragma GCC unroll 9
          for (int m = 0; m < kMomentCount; ++m) sums[m * pitch + k] += terms[m];
        });
      });
      for (int m = 0; m < kMomentCount; ++m) {
        float* row = sums + m * pitch;
        std::fill(row + length, row + cell_counts_[2] * kCellEdge, 0.f);
        float* cells = &moments[m][(cell_i * cell_counts_[1] + cell_j) * cell_counts_[2]];
        for_each_element(cell_counts_[2], [=](Index c) INSITU_LAMBDA {
          cells[c] = (row[4 * c] + row[4 * c + 1]) + (row[4 * c + 2] + row[4 * c + 3]);
        });
      }
    });
  });
}

void FlowField::refine(const float* warped, const float* later, float noise) {
  const Index plane_count = extent_[0];
  const Index row_count = extent_[1];
  const Index length = extent_[2];
  const Index cell_count = get_volume(cell_counts_);
  thread_local Moments moments;
  sum_moments(warped, later, noise, moments);
  // The moments and the displacements, in the notation of the equations.
  std::array<float*, kMomentCount> m;
  std::array<float*, 3> u;
  const auto update_pointers = [&] {
    for (int index = 0; index < kMomentCount; ++index) m[index] = moments[index].data();
    for (int axis = 0; axis < 3; ++axis) u[axis] = displacements_[axis].data();
  };
  update_pointers();
  const float cell_volume =
      std::min(plane_count, kCellEdge) * std::min(row_count, kCellEdge) * std::min(length, kCellEdge);
  // Each cell's equation is for the whole displacement, so that cells with different flows can be averaged.
  map_elements(cell_count, [=](Index c) INSITU_LAMBDA {
    m[6][c] += m[0][c] * u[0][c] + m[1][c] * u[1][c] + m[2][c] * u[2][c];
    m[7][c] += m[1][c] * u[0][c] + m[3][c] * u[1][c] + m[4][c] * u[2][c];
    m[8][c] += m[2][c] * u[0][c] + m[4][c] * u[1][c] + m[5][c] * u[2][c];
    const float weight = 1 / std::sqrt(1 + kGradientDamping * (m[0][c] + m[3][c] + m[5][c]) / cell_volume);
#pragma GCC unroll 9
    for (int index = 0; index < kMomentCount; ++index) m[index][c] *= weight;
  });
  for (Floats& moment : moments) apply_window(moment, cell_counts_);
  for (Floats& displacement : displacements_) smooth_cells(displacement, cell_counts_);
  update_pointers();
  map_elements(cell_count, [=](Index c) INSITU_LAMBDA {
    const float trace = m[0][c] + m[3][c] + m[5][c];
    const float ridge = kAbsoluteRidge * cell_volume + kRelativeRidge * trace;
    const float unit = 1 / (trace + ridge);
    const float zz = (m[0][c] + ridge) * unit;
    const float zy = m[1][c] * unit;
    const float zx = m[2][c] * unit;
    const float yy = (m[3][c] + ridge) * unit;
    const float yx = m[4][c] * unit;
    const float xx = (m[5][c] + ridge) * unit;
    const float z = (m[6][c] + ridge * kFlowDecay * u[0][c]) * unit;
    const float y = (m[7][c] + ridge * kFlowDecay * u[1][c]) * unit;
    const float x = (m[8][c] + ridge * kFlowDecay * u[2][c]) * unit;
    // Gaussian elimination of the symmetric system.
    const float ratio_y = zy / zz;
    const float ratio_x = zx / zz;
    const float pivot_y = yy - ratio_y * zy;
    const float coupling = yx - ratio_y * zx;
    const float reduced_y = y - ratio_y * z;
    const float ratio = coupling / pivot_y;
    const float solution_x = (x - ratio_x * z - ratio * reduced_y) / (xx - ratio_x * zx - ratio * coupling);
    const float solution_y = (reduced_y - coupling * solution_x) / pivot_y;
    const float solution_z = (z - zy * solution_y - zx * solution_x) / zz;
    u[0][c] = clamp_value(solution_z, -kMaxDisplacement, kMaxDisplacement);
    u[1][c] = clamp_value(solution_y, -kMaxDisplacement, kMaxDisplacement);
    u[2][c] = clamp_value(solution_x, -kMaxDisplacement, kMaxDisplacement);
  });
}

}  // namespace insitu
