#include "codec/masks/constant_regions.hpp"

#include <map>

#include "format/field_header.hpp"

namespace insitu {
namespace {

constexpr Index kMinCellCount = 2;       // Of any region whose value is not zero.
constexpr Index kMinorRegionRatio = 32;  // After the largest nonzero region, each needs one cell in this many.

// Returns each value of the constant cells with its cell count: zero first, then by decreasing count.
template <class T>
std::vector<std::pair<T, Index>> rank_constant_values(const FieldStatistics<T>& statistics) {
  std::map<T, Index> cell_counts;
  auto last_entry = cell_counts.end();
  for (size_t cell = 0; cell < statistics.is_constant.size(); ++cell) {
    if (!statistics.is_constant[cell]) continue;
    if (last_entry == cell_counts.end() || last_entry->first != statistics.means[cell])
      last_entry = cell_counts.try_emplace(statistics.means[cell]).first;
    ++last_entry->second;
  }
  std::vector<std::pair<T, Index>> ranked(cell_counts.begin(), cell_counts.end());
  std::ranges::stable_sort(ranked, {}, [](const auto& entry) { return std::pair(entry.first != 0, -entry.second); });
  return ranked;
}

template <class T>
Bitmask find_cells_with_value(const FieldStatistics<T>& statistics, const Extent& coarse_extent, T value) {
  Bitmask cells(coarse_extent);
  size_t cell = 0;
  for_each_index(make_box(coarse_extent), [&](Index i, Index j, Index k) {
    if (statistics.is_constant[cell] && statistics.means[cell] == value) cells.set_bit(i, j, k);
    ++cell;
  });
  return cells;
}

}  // namespace

template <class T>
std::vector<ConstantRegion> find_constant_regions(const FieldStatistics<T>& statistics, const Extent& coarse_extent) {
  std::vector<ConstantRegion> regions;
  bool has_nonzero_region = false;
  for (const auto& [value, cell_count] : rank_constant_values(statistics)) {
    if (std::ssize(regions) == FieldHeader::kMaxConstantRegions) break;
    const bool is_minor = has_nonzero_region && cell_count < get_volume(coarse_extent) / kMinorRegionRatio;
    if (value != 0 && (cell_count < kMinCellCount || is_minor)) break;
    regions.push_back({value, find_cells_with_value(statistics, coarse_extent, value)});
    has_nonzero_region |= value != 0;
  }
  std::ranges::sort(regions, {}, &ConstantRegion::value);  // So that each keeps its coder from step to step.
  return regions;
}

template <class T>
void fill_constant_regions(const std::vector<ConstantRegion>& regions, const Axes& axes, View<T> values, const Box& box,
                           std::optional<double> replacement) {
  if (regions.empty() || get_volume(get_extent(box)) == 0) return;
  const Extent first_cell = get_first_cell(axes, Filter::mean);
  const auto get_cell = [&](int axis, Index point) {
    return (axes[axis].block.begin + point) / axes[axis].scale - first_cell[axis];
  };
  const Index scale = axes[2].scale;
  const Index first_cell_column = first_cell[2] * scale - axes[2].block.begin;
  const auto get_points = [&](int axis, Index cell) {
    const Index first = (first_cell[axis] + cell) * axes[axis].scale - axes[axis].block.begin;
    return Span{first, first + axes[axis].scale} & box[axis];
  };
  const auto get_cells = [&](int axis) {
    return Span{get_cell(axis, box[axis].begin), get_cell(axis, box[axis].end - 1) + 1};
  };
  for_each_index({get_cells(0), get_cells(1), Span{0, 1}}, [&](Index cell_i, Index cell_j, Index) {
    const Box rows{get_points(0, cell_i), get_points(1, cell_j), Span{0, 1}};
    for (const ConstantRegion& region : regions) {
      const T value = replacement.value_or(region.value);
      region.cells.for_each_run(cell_i, cell_j, [&](Span cells) {
        const Span columns =
            Span{first_cell_column + cells.begin * scale, first_cell_column + cells.end * scale} & box[2];
        if (columns.size() == 0) return;
        for_each_index(rows, [&, count = columns.size(), stride = values.stride[2]](Index i, Index j, Index) {
          T* first = &values(i - box[0].begin, j - box[1].begin, columns.begin - box[2].begin);
          if (stride == 1) {
            std::fill_n(first, count, value);
          } else {
            for (Index k = 0; k < count; ++k) first[k * stride] = value;
          }
        });
      });
    }
  });
}

template std::vector<ConstantRegion> find_constant_regions(const FieldStatistics<float>&, const Extent&);
template std::vector<ConstantRegion> find_constant_regions(const FieldStatistics<double>&, const Extent&);
template void fill_constant_regions(const std::vector<ConstantRegion>&, const Axes&, View<float>, const Box&,
                                    std::optional<double>);
template void fill_constant_regions(const std::vector<ConstantRegion>&, const Axes&, View<double>, const Box&,
                                    std::optional<double>);

}  // namespace insitu
