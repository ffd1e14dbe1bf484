#include "codec/sampling/measured_error.hpp"

#include "codec/sampling/sketch_hash.hpp"
#include "format/field_coding.hpp"
#include "format/field_header.hpp"

namespace insitu {
namespace {

constexpr double kCodesPerOctave = 256;
constexpr std::int16_t kZeroCode = INT16_MIN;

void write_magnitude(double magnitude, double width, ByteWriter& out) {
  const double code = std::round(kCodesPerOctave * (std::log2(magnitude) - std::log2(width)));
  out.write_fixed<std::int16_t>(code > kZeroCode ? std::min<double>(code, INT16_MAX) : kZeroCode);
}

double read_magnitude(double width, ByteReader& in) {
  const auto code = in.read_fixed<std::int16_t>();
  return code == kZeroCode ? 0 : width * std::exp2(code / kCodesPerOctave);
}

}  // namespace

void RowSketch::add_row(const Extent& first, const float* values, Index count, double weight) {
  const std::uint64_t row_seed = get_sketch_row_seed(seed_, first);
  squared_norm_ += weight * sum_elements(count, [=](Index k) INSITU_LAMBDA { return values[k] * values[k]; });
  run_vectorised([&, factor = float(weight)](auto) INSITU_LAMBDA {
    for (Index begin = 0; begin < count; begin += kSketchSegmentLength) {
      const std::uint64_t random = hash_splitmix64(row_seed + begin);
      float* sums = &sums_[(random >> 32) % kMaxSumCount];
      const int length = std::min(kSketchSegmentLength, count - begin);
      for (int k = 0; k < length; ++k)
        sums[k] += values[begin + k] * (std::uint32_t(random) >> k & 1 ? -factor : factor);
    }
  });
}

void RowSketch::add_tile_group(View<const float> values) {
  const Index weight = get_sampling_interval(values.extent[0] * values.extent[1]);
  for (const auto [plane, row] : list_sampled_rows(values.extent, seed_))
    add_row({plane, row, 0}, &values(plane, row, 0), values.extent[2], weight);
}

std::vector<double> RowSketch::get_sums(Index sum_count) const {
  std::vector<double> sums(sum_count);
  for (size_t index = 0; index < sums_.size(); ++index) sums[index % sum_count] += sums_[index];
  return sums;
}

BlockSketch::BlockSketch(Index seed, const Extent& extent)
    : seed_(seed), boxes_(split_into_tile_groups(extent)), sketches_(boxes_.size(), RowSketch(seed)) {}

void BlockSketch::add_row(const Extent& first, const float* values, Index count, double weight) {
  const auto box = std::ranges::partition_point(boxes_, [&](const Box& other) {
    for (int axis = 0; axis < 3; ++axis) {
      if (first[axis] < other[axis].begin) return false;
      if (first[axis] >= other[axis].end) return true;
    }
    return false;
  });
  const Extent local_first{first[0] - (*box)[0].begin, first[1] - (*box)[1].begin, first[2] - (*box)[2].begin};
  sketches_[box - boxes_.begin()].add_row(local_first, values, count, weight);
}

void BlockSketch::store_signs(Index sum_count, MeasuredError& error) const {
  std::vector<double> cumulative_norms;
  double total = 0;
  for (const RowSketch& sketch : sketches_) cumulative_norms.push_back(total += sketch.get_squared_norm());
  const double draw = total * ((hash_splitmix64(seed_) >> 12) + 0.5) * 0x1p-52;
  error.sketched_group = std::ranges::lower_bound(cumulative_norms, draw) - cumulative_norms.begin();
  const RowSketch& sketch = sketches_[error.sketched_group];
  error.sketched_share = total > 0 ? sketch.get_squared_norm() / total : 0;
  for (const double sum : sketch.get_sums(sum_count)) error.is_sum_negative.push_back(sum < 0);
}

MeasuredError MeasuredError::from_report(Index step, Index valid_count, const QualityReport& report) {
  const double root_count = std::sqrt(valid_count);
  return {step,
          valid_count,
          report.error_norm / root_count,
          report.value_norm / root_count,
          report.gradient_error_norm / root_count,
          report.gradient_norm / root_count,
          {}};
}

void MeasuredError::write(double width, Index point_count, ByteWriter& out) const {
  out.write_varint(step);
  out.write_varint(point_count - valid_count);
  for (const double magnitude : {error_rms, value_rms, gradient_error_rms, gradient_rms})
    write_magnitude(magnitude, width, out);
  Bytes bits(is_sum_negative.size() / 8);
  for (size_t sum = 0; sum < is_sum_negative.size(); ++sum) bits[sum / 8] |= is_sum_negative[sum] << sum % 8;
  out.write_length_prefixed(bits);
  if (point_count <= kMaxTileGroupSize) return;
  out.write_varint(sketched_group);
  write_magnitude(sketched_share, 1, out);
}

std::map<Index, MeasuredError> MeasuredError::read_all(const Record& record) {
  std::map<Index, MeasuredError> errors;
  if (!record.has_section(SectionTag::measured_error)) return errors;
  ByteReader in{record.get_section(SectionTag::measured_error)};
  const Index point_count = get_volume(get_block_extent(record.layout.get_axes()));
  const std::vector<FieldCoding> codings = read_codings(record);
  const std::vector<FieldHeader> headers = FieldHeader::read_all(record);
  for (size_t index = 0; index < headers.size(); ++index) {
    if (!has_measured_error(codings[index].mode) || !headers[index].range.has_width()) continue;
    MeasuredError& error = errors[headers[index].field_index];
    error.step = in.read_varint("step of the measured error");
    error.valid_count = point_count - in.read_varint("missing value count", point_count);
    for (double* magnitude : {&error.error_rms, &error.value_rms, &error.gradient_error_rms, &error.gradient_rms}) {
      *magnitude = read_magnitude(headers[index].range.get_width(), in);
    }
    const ByteSpan bits = in.read_length_prefixed();
    if (!std::has_single_bit(bits.size()) || 8 * bits.size() > RowSketch::kMaxSumCount) {
      throw CorruptRecordError(concat("error sketch size ", bits.size(), " is invalid"));
    }
    for (size_t sum = 0; sum < 8 * bits.size(); ++sum) error.is_sum_negative.push_back(bits[sum / 8] >> sum % 8 & 1);
    if (point_count <= kMaxTileGroupSize) continue;
    error.sketched_group = in.read_varint("sketched tile group", point_count);
    error.sketched_share = std::min(read_magnitude(1, in), 1.0);
  }
  return errors;
}

}  // namespace insitu
