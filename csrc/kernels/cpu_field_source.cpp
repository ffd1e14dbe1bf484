// The FieldSource for host memory.
#include "core/simd.hpp"
#include "kernels/downsample.hpp"
#include "kernels/field_source.hpp"

namespace insitu {
namespace {

constexpr int kRegularLength = Layout::kDefaultScale;  // Cells of this length are added up in vectors.

// One Accumulator for each column of a set of rows, as a structure of arrays.
template <class T>
class ColumnAccumulators {
 public:
  INSITU_INLINE void reset(Index column_count) {
    const Accumulator<T> empty;
    sums_.assign(column_count, empty.sum);
    counts_.assign(column_count, empty.count);
    lows_.assign(column_count, empty.low);
    highs_.assign(column_count, empty.high);
  }

  INSITU_INLINE Accumulator<T> operator[](Index k) const { return {sums_[k], counts_[k], lows_[k], highs_[k]}; }

  INSITU_INLINE void add_rows(View<const T> rows, T weight, ValidFilter<T> is_valid) {
    constexpr int kGroupSize = 4;
    for (Index j = 0; j < rows.extent[1]; ++j) {
      Index i = 0;
      for (; rows.stride[2] == 1 && i + kGroupSize <= rows.extent[0]; i += kGroupSize) {
        add_row_group<kGroupSize>(rows.get_row(i, j), rows.stride[0], 1, rows.extent[2], weight, is_valid, sums_.data(),
                                  counts_.data(), lows_.data(), highs_.data());
      }
      for (; i < rows.extent[0]; ++i) {
        add_row_group<1>(rows.get_row(i, j), 0, rows.stride[2], rows.extent[2], weight, is_valid, sums_.data(),
                         counts_.data(), lows_.data(), highs_.data());
      }
    }
  }

  // Sets each accumulator k to the total of the `columns` in spans[k]. Those in `regular` are adjacent, and have
  // kRegularLength columns each.
  INSITU_INLINE void add_up_spans(const ColumnAccumulators& columns, std::span<const Span> spans, Span regular) {
    reset(spans.size());
    const auto add_up = [&](Index k, Index first, auto count) INSITU_LAMBDA {
      Accumulator<T> total;
      for (Index column = 0; column < count; ++column) total.add(columns[first + column]);
      sums_[k] = total.sum;
      counts_[k] = total.count;
      lows_[k] = total.low;
      highs_[k] = total.high;
    };
    for (Index k = 0; k < regular.begin; ++k) add_up(k, spans[k].begin, spans[k].size());
    const Index offset = regular.size() ? spans[regular.begin].begin - kRegularLength * regular.begin : 0;
#pragma GCC ivdep
    for (Index k = regular.begin; k < regular.end; ++k)
      add_up(k, offset + kRegularLength * k, IntConstant<kRegularLength>{});
    for (Index k = regular.end; k < std::ssize(spans); ++k) add_up(k, spans[k].begin, spans[k].size());
  }

 private:
  // The arrays are parameters so that they can be __restrict, which the vectoriser needs.
  template <int RowCount>
  static INSITU_INLINE void add_row_group(const T* first_row, Index row_stride, Index column_stride, Index column_count,
                                          T weight, ValidFilter<T> is_valid, T* __restrict sums, T* __restrict counts,
                                          T* __restrict lows, T* __restrict highs) {
    for (Index k = 0; k < column_count; ++k) {
      Accumulator<T> column{sums[k], counts[k], lows[k], highs[k]};
      for (int row = 0; row < RowCount; ++row) {
        const T value = first_row[row * row_stride + k * column_stride];
        column.add(Accumulator<T>::from_value(value, weight, is_valid(value)));
      }
      sums[k] = column.sum;
      counts[k] = column.count;
      lows[k] = column.low;
      highs[k] = column.high;
    }
  }

  std::vector<T> sums_;
  std::vector<T> counts_;
  std::vector<T> lows_;
  std::vector<T> highs_;
};

// Builds the mask of a block, and detects the common case that all masked values have one bit pattern.
template <class T>
class MaskBuilder {
 public:
  MaskBuilder(View<const T> block, ValidFilter<T> valid_filter) : block_(block), valid_filter_(valid_filter) {}

  // Whether `view` has the axis order of the block.
  bool has_same_axis_order(View<const T> view) const {
    return view.stride == block_.stride && view.extent == block_.extent;
  }

  // Scans each row (i, j) with i in `planes` and j in `rows`. No row may be scanned twice.
  void scan_rows(Span planes, Span rows) {
    if (!mask_) mask_ = Bitmask(block_.extent);
    const bool is_plane_major = std::abs(block_.stride[0]) >= std::abs(block_.stride[1]);
    run_vectorised([&](auto) INSITU_LAMBDA {
      const Box loop_box{is_plane_major ? planes : rows, is_plane_major ? rows : planes, Span{0, 1}};
      for_each_index(loop_box, [&](Index outer, Index inner, Index) INSITU_LAMBDA {
        const Index i = is_plane_major ? outer : inner;
        const Index j = is_plane_major ? inner : outer;
        if (block_.stride[2] == 1) {
          scan_row(i, j, IntConstant<1>{});
        } else {
          scan_row(i, j, block_.stride[2]);
        }
      });
    });
  }

  void scan_all_rows() { scan_rows({0, block_.extent[0]}, {0, block_.extent[1]}); }

  // Moves the mask and its runs to `out`, if any row was scanned.
  void move_results(FieldStatistics<T>& out) {
    if (!mask_) return;
    const bool has_one_pattern = pattern_and_ == pattern_or_;
    out.masked_runs = has_one_pattern ? MaskedRuns{{masked_count_, pattern_or_}} : collect_masked_runs(block_, mask_);
    out.mask = std::move(mask_);
  }

 private:
  using Pattern = BitPattern<T>;

  template <class Stride>
  INSITU_INLINE void scan_row(Index i, Index j, Stride stride) {
    constexpr int kChunkBits = 32;
    const ValidFilter<T> is_valid = valid_filter_;
    const T* row = block_.get_row(i, j);
    const Index length = block_.extent[2];
    std::uint64_t* words = &mask_.words[mask_.get_row_offset(i, j)];
    std::uint64_t all_chunk_bits = 0;
    const auto scan_chunk = [&](Index begin, auto chunk_length) INSITU_LAMBDA {
      std::uint32_t bits = 0;
      for (int bit = 0; bit < chunk_length; ++bit) bits |= std::uint32_t(!is_valid(row[(begin + bit) * stride])) << bit;
      words[begin / Bitmask::kWordBits] |= std::uint64_t(bits) << begin % Bitmask::kWordBits;
      all_chunk_bits |= bits;
      masked_count_ += std::popcount(bits);
    };
    for (Index begin = 0; begin < length; begin += kChunkBits) {
      if (begin + kChunkBits <= length) {
        scan_chunk(begin, IntConstant<kChunkBits>{});
      } else {
        scan_chunk(begin, int(length - begin));
      }
    }
    if (!all_chunk_bits) return;
    Pattern pattern_and = pattern_and_;
    Pattern pattern_or = pattern_or_;
    for (Index k = 0; k < length; ++k) {
      const Pattern pattern = std::bit_cast<Pattern>(row[k * stride]);
      const Pattern ones_if_valid = -Pattern(is_valid(row[k * stride]));
      pattern_and &= pattern | ones_if_valid;
      pattern_or |= pattern & ~ones_if_valid;
    }
    pattern_and_ = pattern_and;
    pattern_or_ = pattern_or;
  }

  View<const T> block_;
  ValidFilter<T> valid_filter_;
  Bitmask mask_;
  Index masked_count_ = 0;
  // The bitwise AND and OR of the masked values.
  Pattern pattern_and_ = ~Pattern(0);
  Pattern pattern_or_ = 0;
};

// Sets `range`, `means` and `is_constant` of `out` from the valid values. This is slower than downsample.
// A non-null `mask_builder` scans the rows that have masked values, while they are cached if the axis order allows.
template <class T>
void accumulate_cells(View<const T> block, Axes axes, Filter filter, ValidFilter<T> valid_filter,
                      FieldStatistics<T>& out, MaskBuilder<T>* mask_builder) {
  const Extent coarse_extent = get_coarse_extent(axes, filter);
  out.means.resize(get_volume(coarse_extent));
  out.is_constant.resize(out.means.size());
  auto means = View<T>::make_contiguous(out.means.data(), coarse_extent);
  sort_axes_by_stride(block, axes, means);
  const bool can_scan_in_loop = mask_builder && mask_builder->has_same_axis_order(block);
  const Extent first_cell = get_first_cell(axes, filter);
  std::vector<Span> column_spans(means.extent[2]);
  for (Index k = 0; k < means.extent[2]; ++k) column_spans[k] = axes[2].get_partial_cell(first_cell[2] + k, filter);
  const T weight = get_point_weight<T>(axes);
  ColumnAccumulators<T> columns;
  ColumnAccumulators<T> cells;
  const Index cell_count = means.extent[2];
  Span regular;
  if (axes[2].scale == kRegularLength && filter == Filter::mean && cell_count > 1)
    regular = {column_spans.front().size() < kRegularLength,
               cell_count - (column_spans.back().size() < kRegularLength)};
  std::vector<T> lengths;
  for (const Span span : column_spans) lengths.push_back(span.size());
  std::vector<T> row_means(cell_count);
  std::vector<T> lows(cell_count, Accumulator<T>().low);
  std::vector<T> highs(cell_count, Accumulator<T>().high);
  bool block_has_mask = false;
  run_vectorised([&](auto) INSITU_LAMBDA {
    for_each_index(make_box({means.extent[0], means.extent[1], 1}), [&](Index i, Index j, Index) INSITU_LAMBDA {
      const Box cell_box = get_partial_cell_box(axes, filter, first_cell, i, j, 0);
      columns.reset(block.extent[2]);
      columns.add_rows(block.get_subview({cell_box[0], cell_box[1], Span{0, block.extent[2]}}), weight, valid_filter);
      cells.add_up_spans(columns, column_spans, regular);
      const T cell_height = cell_box[0].size() * cell_box[1].size();
      int has_masked_cell = 0;
#pragma GCC ivdep
      for (Index k = 0; k < cell_count; ++k) {
        const Accumulator<T> cell = cells[k];
        row_means[k] = cell.get_mean(weight);
        has_masked_cell |= cell.count < cell_height * lengths[k];
        lows[k] = cell.low < lows[k] ? cell.low : lows[k];
        highs[k] = cell.high > highs[k] ? cell.high : highs[k];
      }
      T* first_mean = means.get_row(i, j);
      std::uint8_t* is_constant = &out.is_constant[first_mean - means.data];
      for (Index k = 0, stride = means.stride[2]; k < cell_count; ++k) {
        first_mean[k * stride] = row_means[k];
        is_constant[k * stride] = cells[k].is_constant();
      }
      const bool row_has_mask = has_masked_cell;
      if (row_has_mask && can_scan_in_loop) mask_builder->scan_rows(cell_box[0], cell_box[1]);
      block_has_mask |= row_has_mask;
    });
  });
  Accumulator<T> total;
  for (Index k = 0; k < cell_count; ++k) total.add({0, 0, lows[k], highs[k]});
  out.range = {total.low, total.high};
  if (mask_builder && block_has_mask && !can_scan_in_loop) mask_builder->scan_all_rows();
}

// Whether `means`, a grid of `extent`, contains NaN or evidence of a constant region: a zero, or more equal neighbours
// than chance explains.
template <class T>
bool has_nan_or_constant_region(const std::vector<T>& means, const Extent& extent) {
  constexpr Index kCellsPerEqualPair = 8192;
  bool result = false;
  run_vectorised([&](auto) INSITU_LAMBDA {
    const T* values = means.data();
    const Index cell_count = means.size();
    int has_nan_or_zero = 0;
    for (Index cell = 0; cell < cell_count; ++cell) {
      has_nan_or_zero |= (values[cell] != values[cell]) | (values[cell] == 0);
    }
    BitPattern<T> equal_pair_count = 0;
    for (const Index stride : {Index(1), extent[2], extent[1] * extent[2]}) {
      for (Index cell = stride; cell < cell_count; ++cell) equal_pair_count += values[cell] == values[cell - stride];
    }
    result = has_nan_or_zero || Index(equal_pair_count) * kCellsPerEqualPair >= cell_count;
  });
  return result;
}

template <class T>
class CpuFieldSource : public FieldSource<T> {
 public:
  using FieldSource<T>::FieldSource;
  using FieldSource<T>::view;
  using FieldSource<T>::axes;

  void compute_statistics(ValidFilter<T> valid_filter, bool expect_mask, FieldStatistics<T>& out) const override {
    out.mask = {};
    out.masked_runs.clear();
    out.is_constant.clear();
    if (!expect_mask && try_unmasked_statistics(valid_filter, out)) return;
    MaskBuilder<T> mask_builder(view, valid_filter);
    accumulate_cells(view, axes, Filter::mean, valid_filter, out, &mask_builder);
    mask_builder.move_results(out);
  }

  void downsample_trilinear(const ValidFilter<T>* valid_filter, std::vector<T>& out) const override {
    if (valid_filter) {
      FieldStatistics<T> statistics;
      accumulate_cells<T>(view, axes, Filter::trilinear, *valid_filter, statistics, nullptr);
      out = std::move(statistics.means);
      return;
    }
    const Extent coarse_extent = get_coarse_extent(axes, Filter::trilinear);
    out.resize(get_volume(coarse_extent));
    downsample(view, axes, Filter::trilinear, View<T>::make_contiguous(out.data(), coarse_extent));
  }

  std::vector<T> gather_lines(std::span<const Index> starts, Index length, Index stride) const override {
    std::vector<T> values(starts.size() * length);
    T* next_value = values.data();
    for (const Index start : starts) {
      for (Index k = 0; k < length; ++k) *next_value++ = view.data[start + k * stride];
    }
    return values;
  }

  std::uint32_t find_occupied_octaves(ValidFilter<T> valid_filter, OctaveBins<T> bins) const override {
    const View<const T> block = sort_view_by_stride(view);
    std::uint32_t occupied_bins = 0;
    run_vectorised([&](auto) INSITU_LAMBDA {
      for_each_index(make_box({block.extent[0], block.extent[1], 1}), [&](Index i, Index j, Index) INSITU_LAMBDA {
        const T* row = block.get_row(i, j);
        const Index stride = block.stride[2];
        std::uint32_t row_bins = 0;
        for (Index k = 0; k < block.extent[2]; ++k) {
          row_bins |= std::uint32_t(valid_filter(row[k * stride])) << bins.get_bin(row[k * stride]);
        }
        occupied_bins |= row_bins;
      });
    });
    return occupied_bins;
  }

  SketchTotals compute_sketch(CountSketch<T> sketch, std::span<const Box> tiles) const override {
    SketchTotals totals{std::vector<std::int64_t>(sketch.sum_count)};
    for (size_t tile_index = 0; tile_index < tiles.size(); ++tile_index) {
      add_tile_to_sketch(sketch, tile_index, view.get_subview(tiles[tile_index]), totals);
    }
    return totals;
  }

  View<const T> get_host_view(const Box& box, std::vector<T>&) const override { return view.get_subview(box); }

 private:
  // Sets `range` and `means` of `out` with the fast kernel, which treats all values as valid.
  // Returns false if the field may have masked values or constant regions.
  bool try_unmasked_statistics(ValidFilter<T> is_valid, FieldStatistics<T>& out) const {
    const Extent coarse_extent = get_coarse_extent(axes, Filter::mean);
    out.means.resize(get_volume(coarse_extent));
    out.range = downsample_with_range(view, axes, View<T>::make_contiguous(out.means.data(), coarse_extent));
    const bool may_contain_fill_value = out.range.low <= is_valid.fill_value && is_valid.fill_value <= out.range.high;
    if (!is_valid(out.range.low) || !is_valid(out.range.high) || may_contain_fill_value) return false;
    // A constant block needs no constant regions.
    if (!out.range.has_width()) return std::ranges::none_of(out.means, [](T mean) { return mean != mean; });
    return !has_nan_or_constant_region(out.means, coarse_extent);
  }
};

// Prefetches the segment at column `k`, two planes ahead of row (i, j), or some rows ahead if `tile` has one plane.
template <class T>
INSITU_INLINE void prefetch_segment(const View<const T>& tile, Index i, Index j, Index k) {
  constexpr Index kPlanesAhead = 2;
  constexpr Index kRowsAhead = 8;
  const Index plane = std::min(i + kPlanesAhead, tile.extent[0] - 1);
  const Index row = tile.extent[0] > 1 ? j : std::min(j + kRowsAhead, tile.extent[1] - 1);
  const auto* address = reinterpret_cast<const char*>(&tile(plane, row, k));
  for (const int cache_line : {0, 1, 2}) __builtin_prefetch(address + cache_line * kCacheLineBytes);
}

}  // namespace

template <class T>
std::unique_ptr<FieldSource<T>> make_cpu_field_source(View<const T> view, const Axes& axes) {
  return std::make_unique<CpuFieldSource<T>>(view, axes);
}

template <class T>
void add_tile_to_sketch(CountSketch<T> sketch, Index tile_index, View<const T> tile, SketchTotals& totals) {
  constexpr Index kSegmentLength = CountSketch<T>::kSegmentLength;
  const CountSketch<T> tile_sketch = sketch.make_tile_sketch(tile_index);
  const Extent segment_counts{tile.extent[0], tile.extent[1], ceil_div(tile.extent[2], kSegmentLength)};
  run_vectorised([&](auto) INSITU_LAMBDA {
    for_each_index(make_box(segment_counts), [&](Index i, Index j, Index segment_index) INSITU_LAMBDA {
      const Index k = segment_index * kSegmentLength;
      prefetch_segment(tile, i, j, k);
      const auto segment = tile_sketch.compute_segment(tile, i, j, k);
      totals.sums[segment.sum_index] += segment.sum;
      totals.point_count += segment.point_count;
      totals.gradient_energy += segment.gradient_energy;
    });
  });
}

template std::unique_ptr<FieldSource<float>> make_cpu_field_source(View<const float>, const Axes&);
template std::unique_ptr<FieldSource<double>> make_cpu_field_source(View<const double>, const Axes&);
template void add_tile_to_sketch(CountSketch<float>, Index, View<const float>, SketchTotals&);
template void add_tile_to_sketch(CountSketch<double>, Index, View<const double>, SketchTotals&);

}  // namespace insitu
