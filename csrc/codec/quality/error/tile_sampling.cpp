#include "codec/quality/error/tile_sampling.hpp"

namespace insitu {
namespace {

// Reads single rows of a tile group's true values and of their errors.
class RowReader {
 public:
  RowReader(const Signal& signal, Normalization normalization, const Box& box, const Upsampler& decoded)
      : signal_(signal), normalization_(normalization), box_(box), decoded_(decoded) {}

  // Writes the true values, and those less map(decoded value), to padded arrays. Both are NaN at exempt points.
  template <class Map>
  INSITU_INLINE void read_row(SampledRow row, Map map, float* truth, float* errors) const {
    const Span rows{row.row, row.row + 1};
    const ValueRows source = signal_.get_rows(get_strip(box_, row.plane, rows), normalization_, errors);
    for_each_element(box_[2].size(), [=, values = source.values.data](Index k)
                                         INSITU_LAMBDA { truth[k] = (values[k] - source.offset) * source.gain; });
    const float* values = decoded_.interpolate_rows(row.plane, rows, errors);
    for_each_padded(box_[2].size(), [=](Index k) INSITU_LAMBDA { errors[k] = truth[k] - map(values[k]); });
  }

  void prefetch_row(SampledRow row) const { signal_.prefetch_row(get_strip(box_, row.plane, {row.row, row.row + 1})); }

 private:
  const Signal& signal_;
  const Normalization normalization_;
  const Box box_;
  const Upsampler& decoded_;
};

// Adds the square of get_term(k), unless it is NaN, to lane k % 16 of `sums` for each k below `count`. The terms'
// arrays must be padded.
template <class GetTerm>
INSITU_INLINE void add_squares(int count, GetTerm get_term, LaneSums& sums) {
  for (int first = 0; first < count; first += kLaneCount) {
    for_each_lane([&](int lane) INSITU_LAMBDA {
      const float term = get_term(Index(first) + lane);
      sums[lane] += first + lane < count ? replace_nan(term * term) : 0;
    });
  }
}

constexpr size_t kRowsAhead = 8;

}  // namespace

std::vector<SampledRow> list_sampled_rows(const Extent& extent, std::uint64_t seed) {
  const Index row_count = extent[0] * extent[1];
  const Index interval = get_sampling_interval(row_count);
  std::vector<SampledRow> rows;
  for (Index first = 0; first < row_count; first += interval) {
    const std::uint32_t row = get_sampled_row(first, interval, seed);
    if (row < row_count) rows.push_back({row / std::uint32_t(extent[1]), row % std::uint32_t(extent[1])});
  }
  return rows;
}

double estimate_squared_error(const Signal& signal, Normalization normalization, const Box& box,
                              const Upsampler& decoded) {
  const Index length = decoded.extent[2];
  thread_local Floats buffer;
  float* truth = reserve_padded(buffer, 2 * (length + kLaneCount));
  float* errors = truth + length + kLaneCount;
  const RowReader reader(signal, normalization, box, decoded);
  const std::vector<SampledRow> rows = list_sampled_rows(decoded.extent, 0);
  LaneSums sums{};
  run_vectorised([&](auto) INSITU_LAMBDA {
    for (size_t index = 0; index < rows.size(); ++index) {
      if (index + kRowsAhead < rows.size()) reader.prefetch_row(rows[index + kRowsAhead]);
      reader.read_row(rows[index], [](float value) INSITU_LAMBDA { return value; }, truth, errors);
      add_squares(length, [=](Index k) INSITU_LAMBDA { return errors[k]; }, sums);
    }
  });
  return double(add_lanes(sums.data())) * get_sampling_interval(decoded.extent[0] * decoded.extent[1]);
}

GradientSums sample_errors(const Signal& signal, Normalization normalization, const Box& box, const Upsampler& decoded,
                           OutputMap output, std::uint64_t seed, Index gradient_interval, const ErrorRowSink& sink) {
  const Extent extent = decoded.extent;
  const Index length = extent[2];
  const Index pitch = (ceil_div(length, kLaneCount) + 1) * kLaneCount;
  thread_local Floats buffer;
  float* truth = reserve_padded(buffer, 4 * pitch);
  float* errors = truth + pitch;
  float* next_truth = errors + pitch;
  float* next_errors = next_truth + pitch;
  const RowReader reader(signal, normalization, box, decoded);
  const std::vector<SampledRow> rows = list_sampled_rows(extent, seed);
  const Index interval = get_sampling_interval(extent[0] * extent[1]);
  gradient_interval = std::min(gradient_interval, interval);
  LaneSums value_sums{};
  LaneSums error_sums{};
  run_vectorised([&](auto) INSITU_LAMBDA {
    const auto map = [output](float value) INSITU_LAMBDA { return output.apply(value); };
    const auto add_differences = [&](const float* other_truth, const float* other_errors, Index count) INSITU_LAMBDA {
      add_squares(count, [=](Index k) INSITU_LAMBDA { return other_truth[k] - truth[k]; }, value_sums);
      add_squares(count, [=](Index k) INSITU_LAMBDA { return other_errors[k] - errors[k]; }, error_sums);
    };
    // Each run of `gradient_interval` sampled rows has one whose gradients count.
    size_t gradient_index = 0;
    for (size_t index = 0, run_end = 0; index < rows.size(); ++index) {
      if (index == run_end) {
        gradient_index = get_sampled_row(index, gradient_interval, ~seed + box[0].begin);
        run_end += gradient_interval;
      }
      if (index + kRowsAhead < rows.size()) reader.prefetch_row(rows[index + kRowsAhead]);
      const SampledRow row = rows[index];
      reader.read_row(row, map, truth, errors);
      if (index == gradient_index) {
        add_differences(truth + 1, errors + 1, length - 1);
        for (const SampledRow next : {SampledRow{row.plane, row.row + 1}, SampledRow{row.plane + 1, row.row}}) {
          if (next.plane == extent[0] || next.row == extent[1]) continue;
          reader.read_row(next, map, next_truth, next_errors);
          add_differences(next_truth, next_errors, length);
        }
      }
      for_each_padded(length, [=](Index k) INSITU_LAMBDA { errors[k] = replace_nan(errors[k]); });
      if (sink) sink({box[0].begin + row.plane, box[1].begin + row.row, box[2].begin}, errors, length, interval);
    }
  });
  const double weight = interval * gradient_interval;
  return {weight * add_lanes(value_sums.data()), weight * add_lanes(error_sums.data())};
}

}  // namespace insitu
