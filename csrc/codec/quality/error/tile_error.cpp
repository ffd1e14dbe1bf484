#include "codec/quality/error/tile_error.hpp"

#include <span>

namespace insitu {
namespace {

constexpr Index kWindowEdge = 32;
constexpr Index kWindowBins = kWindowEdge / kBinEdge + 1;  // enough to cover a window at any offset

// Adds up the terms of ErrorSums in 16 lanes.
template <int VectorBytes>
class ErrorAccumulator {
 public:
  INSITU_INLINE ErrorAccumulator(OutputMap output, float offset, float gain)
      : output_(output), offset_(offset), gain_(gain) {}

  // Adds one row, and its squared errors to `squares`. It prefetches `ahead` elements beyond each true value.
  INSITU_INLINE void add_row(const float* truth, Index ahead, const float* values, Index length, float* squares,
                             ErrorSums& totals) {
    constexpr Index kFlushInterval = 4096;
    Index k = 0;
    for (; k + kLaneCount <= length; k += kLaneCount) {
      prefetch(truth + ahead + k);
      add_lanes_at<false>(truth + k, values + k, squares + k, {});
      if (k % kFlushInterval == kFlushInterval - kLaneCount) flush(totals);
    }
    prefetch(truth + ahead + length - 1);
    if (k == length) return;
    // The last lanes overlap the previous ones, since a long row is not padded.
    const Index first = std::max<Index>(length - kLaneCount, 0);
    add_lanes_at<true>(truth + first, values + first, squares + first, {k - first, length - first});
  }

  // Moves the sums to `totals`.
  INSITU_INLINE void flush(ErrorSums& totals) {
#pragma GCC unroll 6
    for (int sum = 0; sum < kErrorSumCount; ++sum) {
      alignas(64) LaneSums lanes;
      for (int part = 0; part < kPartCount; ++part) {
        Vectors::store(&lanes[part * Vectors::lanes], sums_[sum][part]);
        sums_[sum][part] = Vector{};
      }
      totals[sum] += add_lanes(lanes.data());
    }
  }

 private:
  using Vectors = Simd<float, VectorBytes>;
  using Vector = typename Vectors::Vector;
  static constexpr int kPartCount = kLaneCount / Vectors::lanes;
  static constexpr float kLaneIndices[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};

  // With IsPartial, only `lanes` count.
  template <bool IsPartial>
  INSITU_INLINE void add_lanes_at(const float* truth, const float* values, float* squares, Span lanes) {
#pragma GCC unroll 4
    for (int part = 0; part < kPartCount; ++part) {
      const int n = part * Vectors::lanes;
      Vector actual = (Vectors::load(truth + n) - offset_) * gain_;
      if constexpr (IsPartial) {
        const Vector indices = Vectors::load(kLaneIndices + n);
        actual = indices >= float(lanes.begin) ? actual : NAN;
        actual = indices < float(lanes.end) ? actual : NAN;
      }
      Vector value = Vectors::load(values + n);
      value = value > output_.low ? value : output_.low;
      value = value < output_.high ? value : output_.high;
      const auto is_counted = actual == actual;
      const Vector error = is_counted ? actual - value : 0;
      value = is_counted ? value : 0;
      Vectors::store(squares + n, Vectors::load(squares + n) + error * error);
      sums_[kCountSum][part] = is_counted ? sums_[kCountSum][part] + 1 : sums_[kCountSum][part];
      sums_[kErrorSum][part] += error;
      sums_[kSquaredErrorSum][part] += error * error;
      sums_[kValueSum][part] += value;
      sums_[kSquaredValueSum][part] += value * value;
      sums_[kProductSum][part] += value * error;
    }
  }

  const OutputMap output_;
  const float offset_;
  const float gain_;
  Vector sums_[kErrorSumCount][kPartCount] = {};
};

// The share of a window's edge for its part that spans `point_count` points up to a `border`. The parts' bins span at
// most 38 points together, so their shares add up to at most 32. A neighbouring tile group is never thinner than a
// window, so there are only two parts, and thin ones, whose errors vary most, can be given more.
float get_allowed_length(Index point_count, Border border) {
  return border == Border::block ? point_count * (32.f / 38) : 4 + point_count * (24.f / 38);
}

// `values` must not be negative, so that their bits have the same order.
float find_maximum(const Floats& values) {
  std::int32_t bits = 0;
  run_vectorised([&](auto) INSITU_LAMBDA {
    std::int32_t maximum = 0;
    for (const float value : values) maximum = std::max(maximum, std::bit_cast<std::int32_t>(value));
    bits = maximum;
  });
  return std::bit_cast<float>(bits);
}

// The greatest mean of squared errors over the windows, from their sums in bins. It stops early if a cheaper upper
// limit is below `limit`.
double find_worst_window(Floats sums, const TileGeometry& geometry, double limit) {
  const Extent extent = get_extent(geometry.box);
  const Extent counts = get_cell_counts(extent, {kBinEdge, kBinEdge, kBinEdge});
  std::array<std::vector<Window>, 3> windows;
  std::array<double, 4> densities{1, 1, 1, 1};  // the most that the axes from each one on can multiply a sum by
  for (int axis = 2; axis >= 0; --axis) {
    windows[axis] = list_windows(extent[axis], geometry.borders[axis]);
    const auto get_density = [](const Window& window) { return window.bins.size() / window.length; };
    densities[axis] = densities[axis + 1] * get_density(std::ranges::max(windows[axis], {}, get_density));
  }
  Index line_count = 1;
  Index slice_size = sums.size();
  for (int axis = 0;; ++axis) {
    const double upper_limit = find_maximum(sums) * densities[axis];
    if (axis == 3 || upper_limit <= limit) return upper_limit;
    slice_size /= counts[axis];
    Floats means(line_count * windows[axis].size() * slice_size);
    run_vectorised([&, slice_size](auto) INSITU_LAMBDA {
      float worst = 0;
      for (Index line = 0; line < line_count; ++line) {
        // The last axis is not vectorised, so it skips lines that cannot hold the worst window.
        if (axis == 2 && std::ranges::max(std::span(&sums[line * counts[2]], counts[2])) * densities[2] < worst)
          continue;
        float* target = &means[line * windows[axis].size() * slice_size];
        for (const Window& window : windows[axis]) {
          const float scale = 1 / window.length;
          for (Index bin = window.bins.begin; bin < window.bins.end; ++bin) {
            const float* slice = &sums[(line * counts[axis] + bin) * slice_size];
            for_each_element(slice_size, [=](Index n) INSITU_LAMBDA { target[n] += slice[n] * scale; });
          }
          worst = std::max(worst, *target);
          target += slice_size;
        }
      }
    });
    line_count *= windows[axis].size();
    sums = std::move(means);
  }
}

}  // namespace

std::vector<Window> list_windows(Index length, std::array<Border, 2> borders) {
  const Index bin_count = ceil_div(length, kBinEdge);
  const Index last_start = borders[1] == Border::grid_end ? std::max<Index>(bin_count - kWindowBins, 0) : bin_count - 1;
  std::vector<Window> windows;
  for (Index start = borders[0] == Border::grid_end ? 0 : 1 - kWindowBins; start <= last_start; ++start) {
    const Span bins = Span{start, start + kWindowBins} & Span{0, bin_count};
    const Index point_count = std::min(bins.end * kBinEdge, length) - bins.begin * kBinEdge;
    float allowed = kWindowEdge;
    if (bins.begin == 0 && borders[0] != Border::grid_end) allowed = get_allowed_length(point_count, borders[0]);
    if (bins.end == bin_count && borders[1] != Border::grid_end)
      allowed = std::min(allowed, get_allowed_length(point_count, borders[1]));
    windows.push_back({bins, std::min(allowed, float(length))});
  }
  return windows;
}

TileError measure_error(const Signal& signal, Normalization normalization, const TileGeometry& geometry,
                        const Upsampler& decoded, OutputMap output, bool corrects_sum, double local_limit) {
  const Extent extent = decoded.extent;
  const Index length = extent[2];
  const Extent bin_counts = get_cell_counts(extent, {kBinEdge, kBinEdge, kBinEdge});
  const Index pitch = (ceil_div(length, kLaneCount) + 1) * kLaneCount;
  const Index plane_count = std::min(kBinEdge, extent[0]);
  const Index row_count = std::min(kBinEdge, extent[1]);
  thread_local Floats buffer;
  float* squares = reserve_padded(buffer, (1 + row_count + plane_count * row_count) * pitch);
  float* decoded_buffer = squares + pitch;
  float* truth_buffer = decoded_buffer + row_count * pitch;
  Floats bins(get_volume(bin_counts));
  ErrorSums totals{};
  run_vectorised([&](auto width) INSITU_LAMBDA {
    for_each_index(make_box({bin_counts[0], bin_counts[1], 1}), [&](Index i, Index j, Index) INSITU_LAMBDA {
      const Span planes = Span{i * kBinEdge, (i + 1) * kBinEdge} & Span{0, extent[0]};
      const Span rows = Span{j * kBinEdge, (j + 1) * kBinEdge} & Span{0, extent[1]};
      Box box = get_strip(geometry.box, planes.begin, rows);
      box[0].end = box[0].begin + planes.size();
      const ValueRows truth = signal.get_rows(box, normalization, truth_buffer);
      // The distance to the same row in the next row of bins.
      const Index ahead = j + 1 < bin_counts[1]
                              ? kBinEdge * truth.values.stride[1]
                              : kBinEdge * truth.values.stride[0] - rows.begin * truth.values.stride[1];
      for_each_padded(length, [=](Index k) INSITU_LAMBDA { squares[k] = 0; });
      ErrorAccumulator<width()> accumulator(output, truth.offset, truth.gain);
      for (Index plane = 0; plane < planes.size(); ++plane) {
        const float* values = decoded.interpolate_rows(planes.begin + plane, rows, decoded_buffer);
        for (Index row = 0; row < rows.size(); ++row)
          accumulator.add_row(truth.values.get_row(plane, row), ahead, values + row * length, length, squares, totals);
      }
      accumulator.flush(totals);
      float* target = &bins[(i * bin_counts[1] + j) * bin_counts[2]];
      for_each_element(bin_counts[2], [=](Index bin) INSITU_LAMBDA {
        target[bin] = (squares[4 * bin] + squares[4 * bin + 1]) + (squares[4 * bin + 2] + squares[4 * bin + 3]);
      });
    });
  });
  TileError error = summarize_error(totals, output, corrects_sum);
  const double limit = std::max(local_limit / 2 - error.local_rms, 0.0);
  error.local_rms += std::sqrt(find_worst_window(std::move(bins), geometry, limit * limit));
  return error;
}

}  // namespace insitu
