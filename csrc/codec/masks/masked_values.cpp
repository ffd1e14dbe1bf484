#include "codec/masks/masked_values.hpp"

#include <cmath>
#include <cstring>

#include "kernels/inpaint.hpp"

namespace insitu {
namespace {

// Tests whole words of `mask`, so it may also report a point just outside `box`.
bool may_intersect(const Bitmask& mask, const Box& box) {
  constexpr Index kWordBits = 64;
  const Span word_span{box[2].begin / kWordBits, ceil_div(box[2].end, kWordBits)};
  bool has_masked_point = false;
  for_each_index({box[0], box[1], word_span}, [&](Index i, Index j, Index word) {
    has_masked_point |= mask.words[mask.get_row_offset(i, j) + word] != 0;
  });
  return has_masked_point;
}

}  // namespace

void write_masked_runs(const MaskedRuns& runs, int value_size, ByteWriter& out) {
  out.write_varint(runs.size());
  for (Index run_begin = 0; const MaskedRun& run : runs) {
    out.write_varint(run.end - run_begin);
    out.write_bytes({reinterpret_cast<const std::uint8_t*>(&run.pattern), size_t(value_size)});
    run_begin = run.end;
  }
}

MaskedRuns read_masked_runs(LazyReader& in, Index max_masked_count, int value_size) {
  MaskedRuns runs(in.read_varint("masked run count", in.get_size() / value_size));
  for (Index run_begin = 0; MaskedRun& run : runs) {
    run.end = run_begin + in.read_varint("masked run length", max_masked_count - run_begin);
    std::memcpy(&run.pattern, in.read_bytes(value_size).data(), value_size);
    run_begin = run.end;
  }
  return runs;
}

Index count_set_bits(const Bitmask& mask) {
  Index count = 0;
  for (const std::uint64_t word : mask.words) count += std::popcount(word);
  return count;
}

MaskedValues::MaskedValues(Bitmask masked_points, MaskedRuns runs)
    : mask(std::move(masked_points)), runs_(std::move(runs)) {
  Index masked_count = 0;
  for (size_t word = 0; word < mask.words.size();) {
    if (runs_.size() > 1) row_offsets_.push_back(masked_count);
    for (Index column = 0; column < mask.words_per_row; ++column) masked_count += std::popcount(mask.words[word++]);
  }
  const Index value_count = runs_.empty() ? 0 : runs_.back().end;
  if (value_count != masked_count)
    throw CorruptRecordError(concat("masked runs hold ", value_count, " values, but the mask has ", masked_count));
}

void MaskedValues::write(const Bitmask& mask, const MaskedRuns& runs, int value_size, BitmaskCoder& coder,
                         ByteWriter& out) {
  coder.encode(mask, out);
  write_masked_runs(runs, value_size, out);
}

MaskedValues MaskedValues::read(ByteReader& in, const Extent& extent, int value_size, BitmaskCoder& coder) {
  const Bitmask& mask = coder.decode(in, extent);
  LazyReader runs_in(in.remaining);
  MaskedRuns runs = read_masked_runs(runs_in, get_volume(extent), value_size);
  in.remaining = runs_in.load();
  return {mask, std::move(runs)};
}

MaskedRuns MaskedValues::read_runs_only(LazyReader& in, const Extent& extent, int value_size) {
  in.split_length_prefixed();
  return read_masked_runs(in, get_volume(extent), value_size);
}

template <class T>
void MaskedValues::restore_values(View<T> values, const Box& box) const {
  for_each_span(box, [&](Index i, Index j, Span columns, std::uint64_t pattern) {
    T* const row = values.get_row(i - box[0].begin, j - box[1].begin);
    for (Index k = columns.begin - box[2].begin; k < columns.end - box[2].begin; ++k)
      std::memcpy(row + k * values.stride[2], &pattern, sizeof(T));
  });
}

size_t MaskedValues::get_byte_count() const {
  return get_mask_byte_count(mask) + std::span(runs_).size_bytes() + std::span(row_offsets_).size_bytes();
}

void for_each_inlier_count_row(const Bitmask& mask, const Axes& axes, Filter filter,
                               const std::function<void(const float*)>& visit) {
  const Extent extent = get_coarse_extent(axes, filter);
  const Extent first_cell = get_first_cell(axes, filter);
  if (get_volume(extent) == 0) return;
  std::vector<Span> cell_columns(extent[2]);
  std::vector<float> cell_widths(extent[2]);
  for (Index k = 0; k < extent[2]; ++k) {
    cell_columns[k] = axes[2].get_partial_cell(first_cell[2] + k, filter);
    cell_widths[k] = cell_columns[k].size();
  }
  std::vector<float> counts(extent[2]);
  // The prefix sum of this is the number of masked points in each column of the current row of cells.
  std::vector<int> masked_deltas(mask ? mask.extent[2] + 1 : 0);
  for_each_index(make_box({extent[0], extent[1], 1}), [&](Index i, Index j, Index) {
    const Box cell_box = get_partial_cell_box(axes, filter, first_cell, i, j, 0);
    const float row_count = cell_box[0].size() * cell_box[1].size();
    for (Index k = 0; k < extent[2]; ++k) counts[k] = row_count * cell_widths[k];
    bool has_masked_points = false;
    if (mask) {
      for_each_index({cell_box[0], cell_box[1], Span{0, 1}}, [&](Index plane, Index row, Index) {
        mask.for_each_run(plane, row, [&](Span span) {
          ++masked_deltas[span.begin];
          --masked_deltas[span.end];
          has_masked_points = true;
        });
      });
    }
    if (has_masked_points) {
      Index column = 0;
      Index masked_in_column = 0;
      for (Index k = 0; k < extent[2]; ++k) {
        Index masked_in_cell = 0;
        for (; column < cell_columns[k].end; ++column) {
          masked_in_column += masked_deltas[column];
          masked_in_cell += column >= cell_columns[k].begin ? masked_in_column : 0;
        }
        counts[k] -= masked_in_cell;
      }
      std::ranges::fill(masked_deltas, 0);
    }
    visit(counts.data());
  });
}

std::vector<float> count_inliers(const Bitmask& mask, const Axes& axes, Filter filter) {
  const Extent extent = get_coarse_extent(axes, filter);
  std::vector<float> counts;
  counts.reserve(get_volume(extent));
  for_each_inlier_count_row(mask, axes, filter,
                            [&](const float* row) { counts.insert(counts.end(), row, row + extent[2]); });
  return counts;
}

template <class T>
View<const T> inpaint_masked_points(View<const T> values, const Bitmask& mask, const Box& box, T fallback,
                                    std::vector<T>& buffer) {
  if (!mask || !may_intersect(mask, box)) return values;
  buffer.clear();
  for_each_index(make_box(values.extent), [&](Index i, Index j, Index k) {
    buffer.push_back(mask(box[0].begin + i, box[1].begin + j, box[2].begin + k) ? T(NAN) : values(i, j, k));
  });
  inpaint(buffer.data(), values.extent, fallback);
  return View<const T>::make_contiguous(buffer.data(), values.extent);
}

template void MaskedValues::restore_values(View<float>, const Box&) const;
template void MaskedValues::restore_values(View<double>, const Box&) const;
template View<const float> inpaint_masked_points(View<const float>, const Bitmask&, const Box&, float,
                                                 std::vector<float>&);
template View<const double> inpaint_masked_points(View<const double>, const Bitmask&, const Box&, double,
                                                  std::vector<double>&);

}  // namespace insitu
