#include "codec/quality/transform/upsampler.hpp"

#include <map>
#include <span>

namespace insitu {
namespace {

constexpr Index kMinCellCount = 6;
constexpr size_t kMaxCachedAxes = 64;

}  // namespace

// A polynomial passes through the cumulative sums at the edges of the nearest 7 cells, or 5 near the ends.
// A point's value is that polynomial's increase across it.
std::vector<Taps> compute_taps(Index length, Index cell_edge) {
  std::vector<Taps> points;
  const Index cell_count = ceil_div(length, cell_edge);
  for (Index point = 0; point < length; ++point) {
    const Index cell = point / cell_edge;
    const int count = std::min(cell, cell_count - 1 - cell) >= kTapCount / 2 ? kTapCount : kTapCount - 2;
    Taps taps{std::clamp<Index>(cell - count / 2, 0, cell_count - count), count};
    const auto get_edge = [&](int node) { return double(std::min((taps.first_cell + node) * cell_edge, length)); };
    const auto get_basis = [&](int node, double position) {
      double product = 1;
      for (int other = 0; other <= count; ++other) {
        if (other != node) product *= (position - get_edge(other)) / (get_edge(node) - get_edge(other));
      }
      return product;
    };
    double increase = 0;
    for (int node = count; node > 0; --node) {
      increase += get_basis(node, point + 1) - get_basis(node, point);
      taps.weights[node - 1] = increase * (get_edge(node) - get_edge(node - 1));
    }
    points.push_back(taps);
  }
  return points;
}

namespace {

struct AxisWeights {
  // The weights of 16 points, as dense rows of 16 lanes, one for each of `cells`.
  struct Run {
    Span cells;
    Index offset;  // in `run_weights`
  };

  std::vector<Taps> points;
  std::vector<Run> runs;
  Floats run_weights;

  AxisWeights(Index length, Index cell_edge) : points(compute_taps(length, cell_edge)) {
    for (Index first = 0; first < length; first += kLaneCount) {
      const Span run_points{first, std::min(first + kLaneCount, length)};
      const Run run{find_cells(run_points), std::ssize(run_weights)};
      runs.push_back(run);
      run_weights.resize(run.offset + run.cells.size() * kLaneCount);
      for (Index lane = 0; lane < run_points.size(); ++lane) {
        const Taps& taps = points[first + lane];
        for (int tap = 0; tap < taps.count; ++tap)
          run_weights[run.offset + (taps.first_cell + tap - run.cells.begin) * kLaneCount + lane] = taps.weights[tap];
      }
    }
  }

  // Returns the cells that the points in `span` are interpolated from.
  Span find_cells(Span span) const {
    Span cells{points[span.begin].first_cell, 0};
    for (const Taps& taps : std::span(&points[span.begin], span.size()))
      cells = {std::min(cells.begin, taps.first_cell), std::max(cells.end, taps.first_cell + taps.count)};
    return cells;
  }

  // Interpolates `columns`, which start at a multiple of 16, of RowCount packed rows of `cell_count` cells.
  template <int RowCount, int VectorBytes>
  INSITU_INLINE void stretch_rows(const float* cells, Index cell_count, Span columns, float* output) const {
    using Vectors = Simd<float, VectorBytes>;
    // The last vector of a row spills into the next row, so the columns go from right to left.
    for (Index column = (columns.end - 1) / Vectors::lanes * Vectors::lanes; column >= columns.begin;
         column -= Vectors::lanes) {
      const Run run = runs[column / kLaneCount];
      const float* weights = &run_weights[run.offset + column % kLaneCount];
      typename Vectors::Vector sums[RowCount] = {};
      for (Index cell = run.cells.begin; cell < run.cells.end; ++cell, weights += kLaneCount) {
#pragma GCC unroll 4
        for (int row = 0; row < RowCount; ++row)
          sums[row] = Vectors::multiply_add(cells[row * cell_count + cell], Vectors::load(weights), sums[row]);
      }
#pragma GCC unroll 4
      for (int row = 0; row < RowCount; ++row)
        Vectors::store(output + row * columns.size() + (column - columns.begin), sums[row]);
    }
  }
};

// Returns null for an axis whose cells are points. The results are valid until the next call on this thread.
std::array<const AxisWeights*, 3> get_axis_weights(const Extent& extent, const Extent& cell_edges) {
  thread_local std::map<std::pair<Index, Index>, AxisWeights> cache;
  if (cache.size() > kMaxCachedAxes) cache.clear();
  std::array<const AxisWeights*, 3> weights{};
  for (int axis = 0; axis < 3; ++axis) {
    if (cell_edges[axis] == 1) continue;
    weights[axis] = &cache.try_emplace({extent[axis], cell_edges[axis]}, extent[axis], cell_edges[axis]).first->second;
  }
  return weights;
}

}  // namespace

Extent get_cell_edges(const Extent& extent, int reduction) {
  Extent edges;
  for (int axis = 0; axis < 3; ++axis) {
    edges[axis] = Index(1) << reduction;
    while (edges[axis] > 1 && extent[axis] < kMinCellCount * edges[axis]) edges[axis] /= 2;
  }
  return edges;
}

Extent get_cell_counts(const Extent& extent, const Extent& cell_edges) {
  return {ceil_div(extent[0], cell_edges[0]), ceil_div(extent[1], cell_edges[1]), ceil_div(extent[2], cell_edges[2])};
}

Upsampler::Upsampler(const Extent& extent, const Extent& cell_edges, const float* means, const Box& box)
    : extent(extent), columns{0, extent[2]}, planes_(means), plane_pitch_(extent[1] * extent[2]) {
  if (get_volume(cell_edges) == 1) return;
  const auto weights = get_axis_weights(extent, cell_edges);
  const Extent counts = get_cell_counts(extent, cell_edges);
  const Span cell_planes = weights[0] ? weights[0]->find_cells(box[0]) : box[0];
  const Span cell_rows = weights[1] ? weights[1]->find_cells(box[1]) : box[1];
  if (weights[0]) plane_taps_ = weights[0]->points.data();
  if (weights[2]) columns = {box[2].begin / kLaneCount * kLaneCount, box[2].end};
  first_plane_ = cell_planes.begin;
  first_row_ = box[1].begin;
  const Index length = columns.size();
  // The padding keeps the planes in different cache sets.
  plane_pitch_ = (ceil_div(box[1].size() * length, kLaneCount) + 1) * kLaneCount;
  thread_local Floats row_buffer;
  thread_local Floats plane_buffer;
  float* stretched = reserve_padded(row_buffer, cell_rows.size() * length);
  float* planes = reserve_padded(plane_buffer, cell_planes.size() * plane_pitch_);
  planes_ = planes;
  run_vectorised([&](auto width) INSITU_LAMBDA {
    for (Index i = cell_planes.begin; i < cell_planes.end; ++i) {
      float* plane = planes + (i - cell_planes.begin) * plane_pitch_;
      const float* rows = means + (i * counts[1] + cell_rows.begin) * counts[2];
      if (weights[2]) {
        float* target = weights[1] ? stretched : plane;
        Index row = 0;
        for (; row + 4 <= cell_rows.size(); row += 4)
          weights[2]->stretch_rows<4, width()>(rows + row * counts[2], counts[2], columns, target + row * length);
        for (; row < cell_rows.size(); ++row)
          weights[2]->stretch_rows<1, width()>(rows + row * counts[2], counts[2], columns, target + row * length);
        rows = target;
      }
      if (!weights[1]) {
        if (rows != plane) std::copy_n(rows, cell_rows.size() * length, plane);
        continue;
      }
      for (Index j = box[1].begin; j < box[1].end; ++j) {
        const Taps& taps = weights[1]->points[j];
        combine_slices(taps, rows + (taps.first_cell - cell_rows.begin) * length, length, length,
                       plane + (j - box[1].begin) * length);
      }
    }
  });
}

const float* Upsampler::get_rows(Index plane, Span rows, float* buffer) const {
  const float* values;
  run_vectorised([&](auto) INSITU_LAMBDA { values = interpolate_rows(plane, rows, buffer); });
  return values;
}

}  // namespace insitu
