// Each row of coarse cells is computed in two stages: its input rows are summed, and then the sums of each cell.
#include "kernels/downsample.hpp"

#include <cstdlib>
#include <limits>
#include <utility>
#include <vector>

#include "core/parallel.hpp"
#include "core/simd.hpp"

namespace insitu {
namespace {

constexpr Index kChunkLength = 4096;  // The number of columns summed at a time, so that the sums stay in the L1 cache.
constexpr int kMaxSpecialisedScale = 8;

// The input rows of one row of coarse cells.
template <class T>
struct RowGroup {
  const T* first_row;
  std::vector<Index> row_offsets;  // From `first_row`, in elements.
  Index column_stride;
  Index column_count;
  Index prefetch_bytes;  // The prefetch distance.
};

// Averages the rows of a RowGroup. If kTracksRange, it also accumulates the range of all values that it reads.
template <class T, int VectorBytes, bool kTracksRange>
class RowAverager {
 public:
  INSITU_INLINE RowAverager() : lane_lows_(Vector{} + kInfinity), lane_highs_(Vector{} - kInfinity) {}

  // Writes the mean of each column of `rows` to `sums`.
  INSITU_INLINE void average_rows(const RowGroup<T>& rows, T* sums) {
    const size_t row_count = rows.row_offsets.size();
    const T weight = T(1) / row_count;
    size_t next_row = 0;
    while (row_count - next_row >= 4) add_rows<4>(rows, next_row, weight, sums);
    if (row_count - next_row >= 2) add_rows<2>(rows, next_row, weight, sums);
    if (row_count - next_row == 1) add_rows<1>(rows, next_row, weight, sums);
  }

  INSITU_INLINE Range get_range() {
    for (int lane = 0; lane < ValueSimd::lanes; ++lane) {
      low_ = std::min<T>(low_, lane_lows_[lane]);
      high_ = std::max<T>(high_, lane_highs_[lane]);
    }
    return {low_, high_};
  }

 private:
  using ValueSimd = Simd<T, VectorBytes>;
  using Vector = typename ValueSimd::Vector;
  static constexpr T kInfinity = std::numeric_limits<T>::infinity();

  // Value is T or Vector.
  template <class Value>
  static INSITU_INLINE void add_value(const Value& value, T weight, Value& sum, Value& low, Value& high) {
    sum += value * weight;  // Weighting before the summation keeps sums of huge values finite.
    if constexpr (kTracksRange) {
      low = value < low ? value : low;
      high = value > high ? value : high;
    }
  }

  // Adds RowCount rows to `sums`, and advances `next_row` past them. Row 0 initialises `sums`.
  template <int RowCount>
  INSITU_INLINE void add_rows(const RowGroup<T>& rows, size_t& next_row, T weight, T* __restrict sums) {
    const bool is_first = next_row == 0;
    const Index column_count = rows.column_count;
    const Index stride = rows.column_stride;
    const Index prefetch_bytes = rows.prefetch_bytes;
    const T* row_data[RowCount];
    for (int row = 0; row < RowCount; ++row) row_data[row] = rows.first_row + rows.row_offsets[next_row++];

    Vector lane_lows = lane_lows_;
    Vector lane_highs = lane_highs_;
    Index k = 0;
    for (; stride == 1 && k + ValueSimd::lanes <= column_count; k += ValueSimd::lanes) {
      Vector sum{};
      if (!is_first) sum = ValueSimd::load(sums + k);
#pragma GCC unroll 4
      for (int row = 0; row < RowCount; ++row) {
        __builtin_prefetch(reinterpret_cast<const char*>(row_data[row] + k) + prefetch_bytes / 2);
        const Vector values = ValueSimd::load(row_data[row] + k);
        add_value(values, weight, sum, lane_lows, lane_highs);
      }
      ValueSimd::store(sums + k, sum);
    }
    lane_lows_ = lane_lows;
    lane_highs_ = lane_highs;

    T low = low_;
    T high = high_;
    for (; k < column_count; ++k) {
      T sum = is_first ? 0 : sums[k];
      T column_low = kInfinity;
      T column_high = -kInfinity;
      for (int row = 0; row < RowCount; ++row)
        add_value(row_data[row][k * stride], weight, sum, column_low, column_high);
      sums[k] = sum;
      low = std::min(low, column_low);
      high = std::max(high, column_high);
    }
    low_ = low;
    high_ = high;
  }

  Vector lane_lows_;
  Vector lane_highs_;
  T low_ = kInfinity;
  T high_ = -kInfinity;
};

// Consecutive cells of a coarse row whose partial cells have the same length.
struct CellRun {
  Index first_cell;  // The index in the block's coarse row.
  Index cell_count;
  Index first_point;    // The block-local index at which the first partial cell begins.
  Index tap_count;      // The length of each partial cell.
  bool has_full_cells;  // Whether each cell has `scale` points inside the block. Otherwise cell_count is 1.
};

// Splits the cells of `axis` into runs of at most about kChunkLength points.
std::vector<CellRun> split_into_runs(const Axis& axis, Filter filter) {
  const Span cells = axis.get_cells(filter);
  const Span full_cells{ceil_div(axis.block.begin, axis.scale), axis.block.end / axis.scale};
  std::vector<CellRun> runs;
  for (Index cell = cells.begin; cell < cells.end; cell += runs.back().cell_count) {
    const Span points = axis.get_partial_cell(cell, filter);
    const bool is_full = full_cells.begin <= cell && cell < full_cells.end;
    const Index cell_count = is_full ? std::min(ceil_div(kChunkLength, axis.scale), full_cells.end - cell) : 1;
    runs.push_back({cell - cells.begin, cell_count, points.begin, points.size(), is_full});
  }
  return runs;
}

// Sets out[cell] to the mean of `tap_count` values from input[cell * scale]. Scale and TapCount may be IntConstant.
template <class T, class Scale, class TapCount>
INSITU_INLINE void average_taps(const T* __restrict input, Scale scale, TapCount tap_count, Index cell_count,
                                T* __restrict out) {
  const T weight = T(1) / tap_count;
  for (Index cell = 0; cell < cell_count; ++cell) {
    T sum = input[cell * scale] * weight;
    for (Index tap = 1; tap < tap_count; ++tap) sum += input[cell * scale + tap] * weight;
    out[cell] = sum;
  }
}

// Calls average_taps with compile-time constants for the common scales, which the vectoriser needs.
template <class T, int Scale = kMaxSpecialisedScale>
INSITU_INLINE void average_cells(const T* input, Index scale, Index tap_count, Index cell_count, T* out) {
  constexpr int kTrilinearTapCount = 2 - Scale % 2;
  if constexpr (Scale == 0) {
    average_taps(input, scale, tap_count, cell_count, out);
  } else if (scale == Scale && tap_count == Scale) {
    average_taps(input, IntConstant<Scale>{}, IntConstant<Scale>{}, cell_count, out);
  } else if (scale == Scale && tap_count == kTrilinearTapCount) {
    average_taps(input, IntConstant<Scale>{}, IntConstant<kTrilinearTapCount>{}, cell_count, out);
  } else {
    average_cells<T, Scale - 1>(input, scale, tap_count, cell_count, out);
  }
}

// Fuses both stages for the trilinear filter at scale 4, which reads so little of the block that storing the row sums
// would be a measurable cost. It sums RowCount rows, and adds the two middle points of each cell, in registers.
template <class T, int VectorBytes, int RowCount, size_t... Lane>
INSITU_INLINE void average_trilinear_x4(const RowGroup<T>& rows, Index cell_count, T* out,
                                        std::index_sequence<Lane...>) {
  using ValueSimd = Simd<T, VectorBytes>;
  constexpr int kScale = 4;
  const Index prefetch_bytes = rows.prefetch_bytes;
  const T* row_data[RowCount];  // At the first point of the first cell, which precedes its support.
  for (int row = 0; row < RowCount; ++row) row_data[row] = rows.first_row - 1 + rows.row_offsets[row];
  for (Index next_cell = 0; next_cell < cell_count; next_cell += ValueSimd::lanes) {
    const Index cell = std::min(next_cell, cell_count - ValueSimd::lanes);  // The last two vectors may overlap.
    typename ValueSimd::Vector sums[kScale] = {};
#pragma GCC unroll 16
    for (int load = 0; load < kScale * RowCount; ++load) {
      const T* source = row_data[load % RowCount] + kScale * cell + load / RowCount * ValueSimd::lanes;
      __builtin_prefetch(reinterpret_cast<const char*>(source) + prefetch_bytes);
      sums[load / RowCount] += ValueSimd::load(source) * (T(0.5) / RowCount);
    }
    const auto low_pairs = __builtin_shufflevector(sums[0], sums[1], (Lane / 2 * kScale + 1 + Lane % 2)...);
    const auto high_pairs = __builtin_shufflevector(sums[2], sums[3], (Lane / 2 * kScale + 1 + Lane % 2)...);
    ValueSimd::store(out + cell, __builtin_shufflevector(low_pairs, high_pairs, (2 * Lane)...) +
                                     __builtin_shufflevector(low_pairs, high_pairs, (2 * Lane + 1)...));
  }
}

// Calls average_trilinear_x4 if it applies to `run`, and returns whether it did.
template <class T, int VectorBytes>
INSITU_INLINE bool try_trilinear_x4(const RowGroup<T>& rows, const CellRun& run, Index scale, T* out) {
  constexpr int kLanes = Simd<T, VectorBytes>::lanes;
  const size_t row_count = rows.row_offsets.size();
  if (scale != 4 || run.tap_count != 2 || !run.has_full_cells) return false;
  if (run.cell_count < kLanes || rows.column_stride != 1) return false;
  const auto lanes = std::make_index_sequence<kLanes>{};
  if (row_count == 4) average_trilinear_x4<T, VectorBytes, 4>(rows, run.cell_count, out, lanes);
  if (row_count == 2) average_trilinear_x4<T, VectorBytes, 2>(rows, run.cell_count, out, lanes);
  return row_count == 4 || row_count == 2;
}

// Returns the distance to a later row of cells, or a short distance along the row if rows are long or there is only
// one. A row of cells spans `cell_row_bytes` in each plane, and has `read_bytes` of values in all.
Index get_prefetch_bytes(Index cell_row_bytes, Index cell_row_count, Index read_bytes) {
  constexpr Index kReadBytesAhead = 1 << 13;
  constexpr Index kMaxPrefetchBytes = 1 << 15;
  constexpr Index kInRowPrefetchBytes = 2048;
  const Index distance = 2 * std::clamp<Index>(kReadBytesAhead / 2 / read_bytes, 1, 4) * cell_row_bytes;
  return std::abs(distance) > kMaxPrefetchBytes || cell_row_count == 1 ? kInRowPrefetchBytes : distance;
}

// The returned range is meaningful only if kTracksRange.
template <class T, bool kTracksRange>
Range downsample_sorted(View<const T> block, const Axes& axes, Filter filter, View<T> coarse) {
  const Span cell_planes = axes[0].get_cells(filter);
  const Span cell_rows = axes[1].get_cells(filter);
  const Index scale = axes[2].scale;
  const std::vector<CellRun> runs = split_into_runs(axes[2], filter);
  std::vector<T, CacheAligned<T>> column_sums(std::min(kChunkLength + scale, block.extent[2]));
  std::vector<T, CacheAligned<T>> mean_buffer(column_sums.size());
  const Index cell_row_bytes = axes[1].scale * block.stride[1] * Index(sizeof(T));
  RowGroup<T> rows{nullptr,
                   {},
                   block.stride[2],
                   0,
                   get_prefetch_bytes(cell_row_bytes, cell_rows.size(),
                                      axes[0].scale * axes[1].scale * block.extent[2] * sizeof(T))};
  Range range{};
  run_vectorised([&](auto vector_bytes) INSITU_LAMBDA {
    RowAverager<T, vector_bytes(), kTracksRange> averager;
    for (Index i = cell_planes.begin; i < cell_planes.end; ++i) {
      const Span plane_span = axes[0].get_partial_cell(i, filter);
      rows.row_offsets.clear();
      for (Index j = cell_rows.begin; j < cell_rows.end; ++j) {
        const Span row_span = axes[1].get_partial_cell(j, filter);
        if (std::ssize(rows.row_offsets) != plane_span.size() * row_span.size()) {
          rows.row_offsets.clear();
          for (Index row = 0; row < row_span.size(); ++row) {  // In this order, each plane is read sequentially.
            for (Index plane = 0; plane < plane_span.size(); ++plane) {
              rows.row_offsets.push_back(block.get_row(plane, row) - block.data);
            }
          }
        }
        for (const CellRun& run : runs) {
          rows.first_row = block.get_row(plane_span.begin, row_span.begin) + run.first_point * rows.column_stride;
          rows.column_count = (run.cell_count - 1) * scale + run.tap_count;
          const Index out_stride = coarse.stride[2];
          T* out = coarse.get_row(i - cell_planes.begin, j - cell_rows.begin) + run.first_cell * out_stride;
          T* means = out_stride == 1 ? out : mean_buffer.data();
          if (kTracksRange || !try_trilinear_x4<T, vector_bytes()>(rows, run, scale, means)) {
            averager.average_rows(rows, column_sums.data());
            average_cells(column_sums.data(), scale, run.tap_count, run.cell_count, means);
          }
          if (out_stride == 1) continue;
          for (Index cell = 0; cell < run.cell_count; ++cell) out[cell * out_stride] = means[cell];
        }
      }
    }
    range = averager.get_range();
  });
  return range;
}

// Splits a large block into slabs of whole cells along its outermost axis, for as many threads as ThreadLimit allows.
template <class T, bool kTracksRange>
Range downsample_block(View<const T> block, Axes axes, Filter filter, View<T> coarse) {
  constexpr Index kMinSlabSize = 1 << 18;
  sort_axes_by_stride(block, axes, coarse);
  const int axis = coarse.extent[0] > 1 ? 0 : 1;
  const Index slab_count =
      std::min({Index(ThreadLimit::get_current()), get_volume(block.extent) / kMinSlabSize, coarse.extent[axis]});
  if (slab_count <= 1) return downsample_sorted<T, kTracksRange>(block, axes, filter, coarse);
  std::vector<Range> ranges(slab_count);
  run_parallel(slab_count, [&](Index slab) {
    Box cells = make_box(coarse.extent);
    cells[axis] = {slab * coarse.extent[axis] / slab_count, (slab + 1) * coarse.extent[axis] / slab_count};
    const Index first_cell = axes[axis].get_cells(filter).begin;
    Axes slab_axes = axes;
    Span& span = slab_axes[axis].block;
    span = span &
           Span{(first_cell + cells[axis].begin) * axes[axis].scale, (first_cell + cells[axis].end) * axes[axis].scale};
    Box points = make_box(block.extent);
    points[axis] = {span.begin - axes[axis].block.begin, span.end - axes[axis].block.begin};
    ranges[slab] =
        downsample_sorted<T, kTracksRange>(block.get_subview(points), slab_axes, filter, coarse.get_subview(cells));
  });
  return {std::ranges::min(ranges, {}, &Range::low).low, std::ranges::max(ranges, {}, &Range::high).high};
}

}  // namespace

template <class T>
void downsample(View<const T> block, const Axes& axes, Filter filter, View<T> coarse) {
  downsample_block<T, false>(block, axes, filter, coarse);
}

template <class T>
Range downsample_with_range(View<const T> block, const Axes& axes, View<T> coarse) {
  return downsample_block<T, true>(block, axes, Filter::mean, coarse);
}

template void downsample(View<const float>, const Axes&, Filter, View<float>);
template void downsample(View<const double>, const Axes&, Filter, View<double>);
template Range downsample_with_range(View<const float>, const Axes&, View<float>);
template Range downsample_with_range(View<const double>, const Axes&, View<double>);

}  // namespace insitu
