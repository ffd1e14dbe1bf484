// The encoder's interface to one field of a block, in host or GPU memory.
// A GPU implementation copies only the results of these methods to the host.
#pragma once

#include <memory>
#include <span>

#include "core/bitmask.hpp"
#include "core/layout.hpp"
#include "kernels/cell_statistics.hpp"
#include "kernels/count_sketch.hpp"
#include "kernels/masked_runs.hpp"

namespace insitu {

// The results of one pass over a field.
template <class T>
struct FieldStatistics {
  Range range;           // Of the valid values. If there are none, low > high.
  std::vector<T> means;  // Of each partial cell's valid values, or NaN if it has none.
  // Whether each partial cell's valid values are all equal. It may be empty if constant cells are rare.
  std::vector<std::uint8_t> is_constant;
  Bitmask mask;  // Empty if no value is masked.
  MaskedRuns masked_runs;
  // The caller sets this. Without it, a source may leave `means` empty if no cell is constant, and set `mean` instead.
  bool needs_means = true;
  double mean = 0;  // Of the valid values.
};

template <class T>
class FieldSource {
 public:
  FieldSource(View<const T> view, const Axes& axes, std::optional<Device> device = {})
      : view(view), axes(axes), device(device) {}
  virtual ~FieldSource() = default;

  const View<const T> view;
  const Axes axes;
  const std::optional<Device> device;  // Empty for host memory.

  // Overwrites `out`. `expect_mask` is a performance hint that the field has masked values or constant cells.
  virtual void compute_statistics(ValidFilter<T> valid_filter, bool expect_mask, FieldStatistics<T>& out) const = 0;

  // Writes each partial cell's average under the trilinear filter to `out`.
  // `valid_filter` is null if no value is masked.
  virtual void downsample_trilinear(const ValidFilter<T>* valid_filter, std::vector<T>& out) const = 0;

  // Returns `length` values, `stride` elements apart, from each of the element offsets `starts`.
  virtual std::vector<T> gather_lines(std::span<const Index> starts, Index length, Index stride) const = 0;

  // Returns a word with a set bit for each of `bins` that contains a valid value.
  virtual std::uint32_t find_occupied_octaves(ValidFilter<T> valid_filter, OctaveBins<T> bins) const = 0;

  // Returns the totals of `sketch` over `tiles`.
  virtual SketchTotals compute_sketch(CountSketch<T> sketch, std::span<const Box> tiles) const = 0;

  // Returns `box` of the field in host memory. The view may point into `buffer`.
  virtual View<const T> get_host_view(const Box& box, std::vector<T>& buffer) const = 0;
};

// Returns the source for `view`, which is in host memory.
template <class T>
std::unique_ptr<FieldSource<T>> make_cpu_field_source(View<const T> view, const Axes& axes);

// Adds `tile`, which is in host memory and has index `tile_index` among the sketched tiles, to `totals`.
template <class T>
void add_tile_to_sketch(CountSketch<T> sketch, Index tile_index, View<const T> tile, SketchTotals& totals);

}  // namespace insitu
