#include "codec/quality/transform/wavelet.hpp"

#include <span>

namespace insitu {
namespace {

float* get_scratch(Index size) {
  thread_local Floats scratch;
  return reserve_padded(scratch, size);
}

// An array as [outer, length, inner], where `length` is the transformed axis.
struct AxisShape {
  Index outer = 1;
  Index low_count;
  Index high_count;
  Index inner = 1;

  AxisShape(const Extent& extent, int axis) : low_count((extent[axis] + 1) / 2), high_count(extent[axis] / 2) {
    for (int other = 0; other < axis; ++other) outer *= extent[other];
    for (int other = axis + 1; other < 3; ++other) inner *= extent[other];
  }
};

INSITU_INLINE void add_neighbours(float* target, const float* first, const float* second, Index count, float weight) {
  for_each_element(count, [=](Index i) INSITU_LAMBDA { target[i] += weight * (first[i] + second[i]); });
}

// Adds `weight` times the two neighbours in the other half to each element of one half, for `line_count` lines.
INSITU_INLINE void lift(const AxisShape& shape, Index line_count, bool updates_high, float weight, float* low,
                        float* high) {
  const Index inner = shape.inner;
  const Index low_size = shape.low_count * inner;
  const Index high_size = shape.high_count * inner;
  if (inner == 1 && low_size == high_size) {
    // Short rows of even length are lifted as one flat array, and then their ends are replaced.
    float ends[4 * kLaneCount];
    float* target = updates_high ? high : low;
    const float* source = updates_high ? low : high;
    const Index end = updates_high ? low_size - 1 : 0;
    for (Index line = 0; line < line_count; ++line) {
      const Index index = line * low_size + end;
      ends[line] = target[index] + weight * (source[index] + source[index]);
    }
    add_neighbours(target + !updates_high, source, source + 1, line_count * low_size - 1, weight);
    for (Index line = 0; line < line_count; ++line) target[line * low_size + end] = ends[line];
    return;
  }
  for (Index line = 0; line < line_count; ++line, low += low_size, high += high_size) {
    const Index last = low_size - inner;
    if (updates_high) {
      add_neighbours(high, low, low + inner, last, weight);
      add_neighbours(high + last, low + last, low + last, high_size - last, weight);
    } else {
      add_neighbours(low, high, high, inner, weight);
      add_neighbours(low + inner, high, high + inner, high_size - inner, weight);
      add_neighbours(low + high_size, high + high_size - inner, high + high_size - inner, low_size - high_size, weight);
    }
  }
}

// Calls copy(index in the whole, index in the half, is_high) for every element of `line_count` lines.
template <class Copy>
INSITU_INLINE void for_each_interleaved(const AxisShape& shape, Index line_count, Copy copy) {
  const Index inner = shape.inner;
  const bool is_even = shape.low_count == shape.high_count;
  const Index pair_count = is_even ? line_count * shape.high_count : shape.high_count;
  for (Index line = 0; line < (is_even ? 1 : line_count); ++line) {
    const Index low = line * shape.low_count * inner;
    const Index high = line * shape.high_count * inner;
    if (inner == 1) {
      for_each_element(pair_count, [=](Index pair) INSITU_LAMBDA {
        copy(low + high + 2 * pair, low + pair, false);
        copy(low + high + 2 * pair + 1, high + pair, true);
      });
    }
    for (Index pair = inner == 1 ? pair_count : 0; pair < pair_count + !is_even; ++pair) {
      const Index first = low + high + 2 * pair * inner;
      for_each_element(inner, [=](Index i) INSITU_LAMBDA { copy(first + i, low + pair * inner + i, false); });
      if (pair == pair_count) break;
      for_each_element(inner, [=](Index i) INSITU_LAMBDA { copy(first + inner + i, high + pair * inner + i, true); });
    }
  }
}

// Calls visit(line_count, offset in low, offset in high) for batches of lines that fit in the first-level cache.
template <class Visit>
void for_each_batch(const AxisShape& shape, Visit visit) {
  const Index batch_size = std::clamp<Index>(2048 / (shape.low_count * shape.inner), 1, 4 * kLaneCount);
  run_vectorised([&](auto) INSITU_LAMBDA {
    for (Index line = 0; line < shape.outer; line += batch_size) {
      visit(std::min(batch_size, shape.outer - line), line * shape.low_count * shape.inner,
            line * shape.high_count * shape.inner);
    }
  });
}

// Splits packed `values` of `extent` into two packed halves. `extent[axis]` must be at least 2.
void analyze_axis(const float* values, const Extent& extent, int axis, float* low, float* high) {
  const AxisShape shape(extent, axis);
  for_each_batch(shape, [=](Index line_count, Index low_offset, Index high_offset) INSITU_LAMBDA {
    for_each_interleaved(shape, line_count, [=](Index index, Index half_index, bool is_high) INSITU_LAMBDA {
      const float value = values[low_offset + high_offset + index];
      (is_high ? high + high_offset : low + low_offset)[half_index] = value * (is_high ? kHighGain : kLowGain);
    });
    for (int pass = 0; pass < 4; ++pass) {
      const float weight = get_lifting_weight(pass);
      lift(shape, line_count, pass % 2 == 0, weight, low + low_offset, high + high_offset);
    }
  });
}

// The inverse of analyze_axis. It overwrites `low` and `high`.
void synthesize_axis(float* low, float* high, const Extent& extent, int axis, float* values) {
  const AxisShape shape(extent, axis);
  for_each_batch(shape, [=](Index line_count, Index low_offset, Index high_offset) INSITU_LAMBDA {
    for (int pass = 3; pass >= 0; --pass) {
      const float weight = -get_lifting_weight(pass);
      lift(shape, line_count, pass % 2 == 0, weight, low + low_offset, high + high_offset);
    }
    for_each_interleaved(shape, line_count, [=](Index index, Index half_index, bool is_high) INSITU_LAMBDA {
      const float value = (is_high ? high + high_offset : low + low_offset)[half_index];
      values[low_offset + high_offset + index] = value * (is_high ? kLowGain : kHighGain);
    });
  });
}

// Where the subbands of a level go, low before high on each of its axes in turn.
template <class T>
using Subbands = std::array<T*, 8>;

// Splits `values` along each of `axes` in turn. `scratch` holds twice the volume of `extent`.
void analyze_axes(const float* values, const Extent& extent, std::span<const int> axes, float* const* subbands,
                  float* scratch) {
  if (axes.size() == 1) return analyze_axis(values, extent, axes[0], subbands[0], subbands[1]);
  const Extent low = get_half_extent(extent, axes[0], false);
  float* high = scratch + get_volume(low);
  analyze_axis(values, extent, axes[0], scratch, high);
  analyze_axes(scratch, low, axes.subspan(1), subbands, scratch + get_volume(extent));
  analyze_axes(high, get_half_extent(extent, axes[0], true), axes.subspan(1), subbands + (1 << (axes.size() - 1)),
               scratch + get_volume(extent));
}

// The inverse of analyze_axes. `scratch` holds three times the volume of `extent`.
void synthesize_axes(const float* const* subbands, const Extent& extent, std::span<const int> axes, float* values,
                     float* scratch) {
  const Extent halves[] = {get_half_extent(extent, axes[0], false), get_half_extent(extent, axes[0], true)};
  float* targets[] = {scratch, scratch + get_volume(halves[0])};
  for (const int half : {0, 1}) {
    if (axes.size() == 1) {
      std::copy_n(subbands[half], get_volume(halves[half]), targets[half]);
    } else {
      synthesize_axes(subbands + (half << (axes.size() - 1)), halves[half], axes.subspan(1), targets[half],
                      scratch + get_volume(extent));
    }
  }
  synthesize_axis(targets[0], targets[1], extent, axes[0], values);
}

// Lifts along a level's outermost axis a few slices at a time, so that the inner axes find them in the cache.
class SlicePipeline {
 public:
  static bool is_suitable(const WaveletLevel& level) {
    constexpr Index kMinSliceSize = 256;
    const AxisShape shape(level.extent, level.axes[0]);
    return level.axes.size() > 1 && shape.outer == 1 && shape.inner >= kMinSliceSize;
  }

  explicit SlicePipeline(const WaveletLevel& level)
      : level_(level),
        shape_(level.extent, level.axes[0]),
        slice_extent_(level.extent),
        pitch_((ceil_div(shape_.inner, kLaneCount) + 1) * kLaneCount),
        ring_(get_scratch((2 * kRingSize + 3) * pitch_)) {
    slice_extent_[level.axes[0]] = 1;
  }

  void analyze(const float* values, const Subbands<float>& subbands) const {
    for (Index i = -1; i <= shape_.low_count; ++i) {
      for_each_chunk([&](Index first, Index count) INSITU_LAMBDA {
        for (const bool is_high : {true, false}) {
          const Index index = i + !is_high;
          if (!contains(is_high, index)) continue;
          scale(values + (2 * index + is_high) * shape_.inner + first, is_high ? kHighGain : kLowGain, count,
                get_slice(is_high, index) + first);
        }
        for (int pass = 0; pass < 4; ++pass) lift_slice(pass, i - pass / 2, get_lifting_weight(pass), first, count);
      });
      for (const bool is_high : {false, true}) {
        if (!contains(is_high, i - 1)) continue;
        analyze_axes(get_slice(is_high, i - 1), slice_extent_, get_inner_axes(),
                     select_slice(subbands, is_high, i - 1).data(), ring_ + 2 * kRingSize * pitch_);
      }
    }
  }

  void synthesize(const Subbands<const float>& subbands, float* values) const {
    for (Index i = 0; i <= shape_.low_count + 1; ++i) {
      for (const bool is_high : {false, true}) {
        if (!contains(is_high, i)) continue;
        synthesize_axes(select_slice(subbands, is_high, i).data(), slice_extent_, get_inner_axes(),
                        get_slice(is_high, i), ring_ + 2 * kRingSize * pitch_);
      }
      for_each_chunk([&](Index first, Index count) INSITU_LAMBDA {
        for (int pass = 3; pass >= 0; --pass)
          lift_slice(pass, i - (4 - pass) / 2, -get_lifting_weight(pass), first, count);
        for (const bool is_high : {true, false}) {
          const Index index = i - 1 - is_high;
          if (!contains(is_high, index)) continue;
          scale(get_slice(is_high, index) + first, is_high ? kLowGain : kHighGain, count,
                values + (2 * index + is_high) * shape_.inner + first);
        }
      });
    }
  }

 private:
  static constexpr Index kRingSize = 3;
  static constexpr Index kChunkSize = 512;

  static INSITU_INLINE void scale(const float* source, float gain, Index count, float* target) {
    for_each_element(count, [=](Index n) INSITU_LAMBDA { target[n] = source[n] * gain; });
  }

  template <class Visit>
  void for_each_chunk(Visit visit) const {
    run_vectorised([&](auto) INSITU_LAMBDA {
      for (Index first = 0; first < shape_.inner; first += kChunkSize)
        visit(first, std::min(kChunkSize, shape_.inner - first));
    });
  }

  INSITU_INLINE Index get_count(bool is_high) const { return is_high ? shape_.high_count : shape_.low_count; }
  INSITU_INLINE bool contains(bool is_high, Index index) const { return 0 <= index && index < get_count(is_high); }
  // An index beyond an end stands for the end's.
  INSITU_INLINE float* get_slice(bool is_high, Index index) const {
    return ring_ + (is_high * kRingSize + std::clamp<Index>(index, 0, get_count(is_high) - 1) % kRingSize) * pitch_;
  }
  std::span<const int> get_inner_axes() const { return std::span(level_.axes).subspan(1); }

  INSITU_INLINE void lift_slice(int pass, Index index, float weight, Index first, Index count) const {
    const bool is_high = pass % 2 == 0;
    if (!contains(is_high, index)) return;
    add_neighbours(get_slice(is_high, index) + first, get_slice(!is_high, index - !is_high) + first,
                   get_slice(!is_high, index + is_high) + first, count, weight);
  }

  // Returns slice `index` of the subbands in one half of the outermost axis.
  template <class T>
  Subbands<T> select_slice(const Subbands<T>& subbands, bool is_high, Index index) const {
    const unsigned count = 1u << get_inner_axes().size();
    Subbands<T> slices{};
    for (unsigned n = 0; n < count; ++n) {
      const unsigned halves = is_high * count + n;
      slices[n] = subbands[halves] + index * (get_volume(level_.get_subband_extent(halves)) / get_count(is_high));
    }
    return slices;
  }

  const WaveletLevel& level_;
  const AxisShape shape_;
  Extent slice_extent_;
  const Index pitch_;
  float* const ring_;
};

template <class T>
Subbands<T> locate_subbands(const WaveletLevel& level, T* lowest, T* coefficients) {
  Subbands<T> subbands{lowest};
  for (unsigned halves = 1; halves < 1u << level.axes.size(); ++halves) {
    coefficients += get_volume(level.get_subband_extent(halves - 1));
    subbands[halves] = coefficients;
  }
  return subbands;
}

// Calls visit(offset of the values, extent, subbands) for runs of planes that fit in the cache, or once for all planes
// if the level splits their axis.
template <class T, class Visit>
void for_each_plane_run(const WaveletLevel& level, Subbands<T> subbands, Visit visit) {
  constexpr Index kRunSize = 2048;
  const auto [plane_count, row_count, length] = level.extent;
  const Index run_length = level.axes[0] == 0 ? plane_count : ceil_div(kRunSize, row_count * length);
  for (Index plane = 0; plane < plane_count; plane += run_length) {
    visit(plane * row_count * length, Extent{std::min(run_length, plane_count - plane), row_count, length}, subbands);
    if (plane + run_length >= plane_count) return;
    for (unsigned halves = 0; halves < 1u << level.axes.size(); ++halves) {
      const Extent subband = level.get_subband_extent(halves);
      subbands[halves] += run_length * subband[1] * subband[2];
    }
  }
}

}  // namespace

Extent WaveletLevel::get_subband_extent(unsigned halves) const {
  Extent subband = extent;
  for (size_t position = 0; position < axes.size(); ++position)
    subband = get_half_extent(subband, axes[position], halves >> (axes.size() - 1 - position) & 1);
  return subband;
}

void WaveletLevel::analyze(const float* values, float* lowest, float* coefficients) const {
  const Subbands<float> subbands = locate_subbands(*this, lowest, coefficients);
  if (SlicePipeline::is_suitable(*this)) return SlicePipeline(*this).analyze(values, subbands);
  for_each_plane_run(*this, subbands, [&](Index offset, const Extent& run, const Subbands<float>& parts) {
    analyze_axes(values + offset, run, axes, parts.data(), get_scratch(2 * get_volume(run)));
  });
}

void WaveletLevel::synthesize(const float* lowest, const float* coefficients, float* values) const {
  const Subbands<const float> subbands = locate_subbands(*this, lowest, coefficients);
  if (SlicePipeline::is_suitable(*this)) return SlicePipeline(*this).synthesize(subbands, values);
  for_each_plane_run(*this, subbands, [&](Index offset, const Extent& run, const Subbands<const float>& parts) {
    synthesize_axes(parts.data(), run, axes, values + offset, get_scratch(3 * get_volume(run)));
  });
}

}  // namespace insitu
