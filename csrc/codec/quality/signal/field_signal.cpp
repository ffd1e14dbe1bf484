#include "codec/quality/signal/field_signal.hpp"

#include "codec/quality/transform/upsampler.hpp"
#include "kernels/downsample.hpp"
#include "kernels/inpaint.hpp"

namespace insitu {
namespace {

// Whether float32 arithmetic gives the same results as float64 arithmetic that is rounded to float32.
bool fits_float(Normalization normalization) {
  return 0x1p-60 < normalization.unit && normalization.unit < 0x1p100 &&
         float(normalization.offset) == normalization.offset;
}

// A tile group's rows are too short for the hardware to prefetch. Returns a later row, which may be outside `values`.
template <class T>
INSITU_INLINE const T* get_row_ahead(const View<const T>& values, Index i, Index j) {
  constexpr Index kRowsAhead = 12;
  const bool is_in_plane = j + kRowsAhead < values.extent[1] || values.extent[1] < kRowsAhead;
  return is_in_plane ? values.get_row(i, j + kRowsAhead) : values.get_row(i + 1, j + kRowsAhead - values.extent[1]);
}

template <class Work, class T>
void normalize_as(View<const T> values, Normalization normalization, float* output) {
  const Work offset = normalization.offset;
  const Work gain = 1 / normalization.unit;
  const Index length = values.extent[2];
  const Index stride = values.stride[2];
  run_vectorised([=](auto) INSITU_LAMBDA {
    for (Index i = 0; i < values.extent[0]; ++i) {
      for (Index j = 0; j < values.extent[1]; ++j) {
        const T* row = values.get_row(i, j);
        float* target = output + (i * values.extent[1] + j) * length;
        if (stride != 1) {
          for (Index k = 0; k < length; ++k) target[k] = (Work(row[k * stride]) - offset) * gain;
          continue;
        }
        const T* ahead = get_row_ahead(values, i, j);
        Index k = 0;
        for (; k + kLaneCount <= length; k += kLaneCount) {
          for (size_t line = 0; line < sizeof(T) / sizeof(float); ++line) prefetch(ahead + k + line * kLaneCount / 2);
          for_each_lane([=](int lane) INSITU_LAMBDA { target[k + lane] = (Work(row[k + lane]) - offset) * gain; });
        }
        prefetch(ahead + length - 1);
        for (; k < length; ++k) target[k] = (Work(row[k]) - offset) * gain;
      }
    }
  });
}

template <class T>
void normalize(View<const T> values, Normalization normalization, float* output) {
  if constexpr (sizeof(T) == sizeof(float)) {
    if (fits_float(normalization)) return normalize_as<float>(values, normalization, output);
  }
  normalize_as<double>(values, normalization, output);
}

template <class Work, class T>
void denormalize_as(View<const float> values, Normalization normalization, Range range, View<T> output) {
  const Index length = output.extent[2];
  const Index stride = output.stride[2];
  const auto convert = [offset = Work(normalization.offset), unit = Work(normalization.unit), low = Work(range.low),
                        high = Work(range.high)](float value) INSITU_LAMBDA {
    const Work result = offset + unit * value;
    return T(result < low ? low : result > high ? high : result);
  };
  run_vectorised([=](auto) INSITU_LAMBDA {
    for (Index i = 0; i < output.extent[0]; ++i) {
      for (Index j = 0; j < output.extent[1]; ++j) {
        const float* source = values.get_row(i, j);
        T* row = output.get_row(i, j);
        if (stride == 1) {
          const T* ahead = row + 8 * output.stride[1];
          for (Index k = 0; k < length; k += kCacheLineBytes / sizeof(T)) prefetch(ahead + k);
          for_each_element(length, [=](Index k) INSITU_LAMBDA { row[k] = convert(source[k]); });
        } else {
          for (Index k = 0; k < length; ++k) row[k * stride] = convert(source[k]);
        }
      }
    }
  });
}

template <class T>
void average_cells(View<const T> values, const Extent& cell_edges, T* means) {
  Axes axes;
  for (int axis = 0; axis < 3; ++axis) axes[axis] = {values.extent[axis], cell_edges[axis], {0, values.extent[axis]}};
  downsample(values, axes, Filter::mean, View<T>::make_contiguous(means, get_cell_counts(values.extent, cell_edges)));
}

}  // namespace

template <class T>
bool FieldSignal<T>::mark_masked(const Box& box, float* values) const {
  const Bitmask& mask = metadata_.masked_values.mask;
  if (!mask) return false;
  bool has_masked = false;
  for_each_index({box[0], box[1], Span{0, 1}}, [&](Index i, Index j, Index) {
    mask.for_each_run(i, j, [&](Span run) {
      const Span columns = run & box[2];
      if (columns.size() == 0) return;
      std::fill_n(values + (columns.begin - box[2].begin), columns.size(), NAN);
      has_masked = true;
    });
    values += box[2].size();
  });
  return has_masked;
}

template <class T>
void FieldSignal<T>::read_values(const Box& box, Normalization normalization, float* values) const {
  normalize(values_.get_subview(box), normalization, values);
  mark_masked(box, values);
  fill_constant_regions(metadata_.constant_regions, axes_, View<float>::make_contiguous(values, get_extent(box)), box,
                        NAN);
}

template <class T>
ValueRows FieldSignal<T>::get_rows(const Box& box, Normalization normalization, float* buffer) const {
  if constexpr (sizeof(T) == sizeof(float)) {
    const bool is_plain = !metadata_.masked_values.mask && metadata_.constant_regions.empty();
    if (is_plain && values_.stride[2] == 1 && box[2].size() >= kLaneCount && fits_float(normalization))
      return {values_.get_subview(box), float(normalization.offset), float(1 / normalization.unit)};
  }
  read_values(box, normalization, buffer);
  return {View<const float>::make_contiguous(buffer, get_extent(box))};
}

template <class T>
void FieldSignal<T>::prefetch_row(const Box& box) const {
  const View<const T> row = values_.get_subview(box);
  if (row.stride[2] != 1) return;
  for (Index k = 0; k < std::min<Index>(row.extent[2], 128); k += kCacheLineBytes / sizeof(T)) prefetch(row.data + k);
  prefetch(row.data + row.extent[2] - 1);
}

template <class T>
std::optional<View<const T>> FieldSignal<T>::find_cell_means(const Box& box, Extent& cell_edges) const {
  if (!cell_means_) return std::nullopt;
  Box cells;
  for (int axis = 0; axis < 3; ++axis) {
    const Index scale = axes_[axis].scale;
    if (cell_edges[axis] % scale || axes_[axis].block.begin % scale || box[axis].begin % scale || box[axis].end % scale)
      return std::nullopt;
    cells[axis] = {box[axis].begin / scale, box[axis].end / scale};
  }
  for (int axis = 0; axis < 3; ++axis) cell_edges[axis] /= axes_[axis].scale;
  return View<const T>::make_contiguous(cell_means_, get_coarse_extent(axes_, Filter::mean)).get_subview(cells);
}

template <class T>
void FieldSignal<T>::read_means(const Box& box, const Extent& cell_edges, Normalization normalization,
                                float* means) const {
  const Extent extent = get_extent(box);
  const bool has_cells = get_volume(cell_edges) > 1;
  if (has_cells && !metadata_.masked_values.mask) {
    thread_local std::vector<T> buffer;
    const Extent cell_counts = get_cell_counts(extent, cell_edges);
    T* cells = reserve_padded(buffer, get_volume(cell_counts));
    Extent edges = cell_edges;
    const View<const T> source = find_cell_means(box, edges).value_or(values_.get_subview(box));
    average_cells(source, edges, cells);
    return normalize(View<const T>::make_contiguous(cells, {1, 1, get_volume(cell_counts)}), normalization, means);
  }
  thread_local Floats buffer;
  float* points = has_cells ? reserve_padded(buffer, get_volume(extent)) : means;
  normalize(values_.get_subview(box), normalization, points);
  if (mark_masked(box, points))
    inpaint(points, extent, float(normalization.normalize(metadata_.header.range.get_midpoint())));
  if (has_cells) average_cells(View<const float>::make_contiguous(points, extent), cell_edges, means);
}

template <class T>
void denormalize(View<const float> values, Normalization normalization, Range range, View<T> output) {
  if constexpr (sizeof(T) == sizeof(float)) {
    if (fits_float(normalization)) return denormalize_as<float>(values, normalization, range, output);
  }
  denormalize_as<double>(values, normalization, range, output);
}

template class FieldSignal<float>;
template class FieldSignal<double>;
template void denormalize(View<const float>, Normalization, Range, View<float>);
template void denormalize(View<const float>, Normalization, Range, View<double>);

}  // namespace insitu
