// The masked points of a field, which are its missing values and outliers. Their values are stored bit for bit.
#pragma once

#include <functional>

#include "entropy/bitmask_coder.hpp"
#include "format/record_body.hpp"
#include "kernels/cell_statistics.hpp"
#include "kernels/masked_runs.hpp"

namespace insitu {

// Appends `runs` of values of `value_size` bytes to `out`.
void write_masked_runs(const MaskedRuns& runs, int value_size, ByteWriter& out);
// Reads them from `in`. They hold at most `max_masked_count` values.
MaskedRuns read_masked_runs(LazyReader& in, Index max_masked_count, int value_size);

Index count_set_bits(const Bitmask& mask);
inline size_t get_mask_byte_count(const Bitmask& mask) { return std::span(mask.words).size_bytes(); }

class MaskedValues {
 public:
  Bitmask mask;  // Empty if no point is masked.

  MaskedValues() = default;
  // `runs` fill the points of `mask` in C order. Throws CorruptRecordError if their counts differ.
  MaskedValues(Bitmask mask, MaskedRuns runs);

  // Appends `mask`, coded by `coder`, and `runs` of values of `value_size` bytes to `out`.
  static void write(const Bitmask& mask, const MaskedRuns& runs, int value_size, BitmaskCoder& coder, ByteWriter& out);
  // Reads from `in` what write wrote for a field of `extent`.
  static MaskedValues read(ByteReader& in, const Extent& extent, int value_size, BitmaskCoder& coder);
  // Like read, but skips the mask, so it needs no earlier step.
  static MaskedRuns read_runs_only(LazyReader& in, const Extent& extent, int value_size);

  // Writes the masked values into `values`, which holds `box` of the block.
  template <class T>
  void restore_values(View<T> values, const Box& box) const;
  // Calls visit(i, j, columns, pattern) for each span of masked points of `box` that have one value, in C order.
  template <class Visit>
  void for_each_span(const Box& box, Visit visit) const {
    if (!mask) return;
    for_each_index({box[0], box[1], Span{0, 1}}, [&](Index i, Index j, Index) {
      Index masked_offset = row_offsets_.empty() ? 0 : row_offsets_[i * mask.extent[1] + j];
      auto run = std::ranges::upper_bound(runs_, masked_offset, {}, &MaskedRun::end);
      mask.for_each_run(i, j, [&](Span span) {
        for (Span columns = span & box[2]; columns.size() > 0;) {
          while (run->end <= masked_offset + columns.begin - span.begin) ++run;
          const Index end = std::min(columns.end, span.begin + run->end - masked_offset);
          visit(i, j, Span{columns.begin, end}, run->pattern);
          columns.begin = end;
        }
        masked_offset += span.size();
      });
    });
  }
  size_t get_byte_count() const;

 private:
  MaskedRuns runs_;
  std::vector<Index> row_offsets_;  // The number of masked points in earlier rows, if there are several runs.
};

// Calls visit(counts) for each row of the block's cells under `filter`, with the number of points of each cell that are
// not in `mask`.
void for_each_inlier_count_row(const Bitmask& mask, const Axes& axes, Filter filter,
                               const std::function<void(const float* counts)>& visit);
// Returns the same counts for all cells, in C order.
std::vector<float> count_inliers(const Bitmask& mask, const Axes& axes, Filter filter);

// Returns `values`, which holds `box` of a block, with the points of `mask` inpainted. The result may point into
// `buffer`. If all points are masked, they become `fallback`.
template <class T>
View<const T> inpaint_masked_points(View<const T> values, const Bitmask& mask, const Box& box, T fallback,
                                    std::vector<T>& buffer);

}  // namespace insitu
