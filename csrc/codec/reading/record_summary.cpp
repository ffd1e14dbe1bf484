#include "codec/reading/record_summary.hpp"

#include <numeric>

#include "codec/masks/valid_values.hpp"
#include "codec/sampling/error_sketch.hpp"
#include "codec/sampling/measured_error.hpp"
#include "format/field_coding.hpp"

namespace insitu {
namespace {

using Field = FieldStepSummary;

void add_section_sizes(const Record& record, StepSummary& summary) {
  using enum SectionTag;
  static const std::array<std::vector<SectionTag>, StepSummary::kSectionGroupNames.size()> groups{{
      {transform},
      {exact},
      {samples},
      {error_sketch, measured_error},
      {masked_values, constant_regions, boundary_residuals},
      {predictive},
      {quality, logarithmic},
      {values, lossless, integer},
  }};
  for (size_t group = 0; group < groups.size(); ++group) {
    for (const SectionTag tag : groups[group])
      summary.sums[StepSummary::kFirstSectionSize + group] += record.open_section(tag).get_size();
  }
}

// `rms_values` are in the order of FieldStepSummary::Norm.
void set_error(Index point_count, const std::array<double, Field::kNormCount>& rms_values, Field& field) {
  field.sums[Field::kMeasuredPoints] = point_count;
  for (size_t index = 0; index < rms_values.size(); ++index)
    field.norms[index] = convert_rms_to_norm(rms_values[index], point_count);
}

// Returns the RMSE that `sketch` estimates for a field whose points all decode to `value`.
template <class T>
double estimate_constant_rmse(const ErrorSketch& sketch, T value) {
  if (sketch.tiles.empty()) return sketch.downsampling_rmse;
  Index max_volume = 0;
  for (const Box& tile : sketch.tiles) max_volume = std::max(max_volume, get_volume(get_extent(tile)));
  const std::vector<T> values(max_volume, value);
  std::vector<View<const T>> tiles;
  for (const Box& tile : sketch.tiles) tiles.push_back(View<const T>::make_contiguous(values.data(), get_extent(tile)));
  const ErrorEstimate estimate = sketch.estimate_error<T>(tiles);
  const double squared_error = std::accumulate(estimate.squared_errors.begin(), estimate.squared_errors.end(), 0.0);
  return sketch.header.range.get_width() * std::sqrt(squared_error / std::max<Index>(estimate.point_count, 1));
}

// Sets the error of a field in the constant mode that has no masked values. The error is taken to be white noise.
void set_constant_error(const Layout& layout, const ErrorSketch& sketch, Field& field) {
  const Range range = sketch.header.range;
  const double mean = std::min(range.low + sketch.header.mean * range.get_width(), range.high);
  const double rmse =
      dispatch_float_type(layout.type, [&]<class T>(T) { return estimate_constant_rmse<T>(sketch, mean); });
  const double gradient_rmse = rmse * std::sqrt(2.0 * layout.get_spatial_axes().size());
  set_error(get_volume(get_block_extent(layout.get_axes())), {rmse, std::abs(mean), gradient_rmse, 0, 0, rmse}, field);
}

void add_coding(const FieldCoding& coding, Field& field) {
  field.maxima[Field::kErrorBound] = coding.bound.value_or(INFINITY);
  field.maxima[Field::kNegatedPsnr] = -coding.psnr.value_or(INFINITY);
  field.maxima[Field::kFixedValueRange] = coding.value_range.value_or(-INFINITY);
  field.maxima[Field::kRelativeBound] = coding.relative_bound.value_or(-INFINITY);
}

void add_coded_fields(const Record& record, StepSummary& summary) {
  const Index point_count = get_volume(get_block_extent(record.layout.get_axes()));
  const std::vector<FieldCoding> codings = read_codings(record);
  const std::map<Index, MeasuredError> errors = MeasuredError::read_all(record);
  std::map<Index, ErrorSketch> sketches;
  for (ErrorSketch& sketch : ErrorSketch::read_all(record)) sketches[sketch.header.field_index] = std::move(sketch);
  for (size_t position = 0; const FieldHeader& header : FieldHeader::read_all(record)) {
    const FieldCoding& coding = codings[position++];
    Field& field = summary.fields[header.field_index];
    add_coding(coding, field);
    const bool is_constant = header.range.low == header.range.high;
    if (is_constant) field.constants.push_back(header.range.low);
    if (header.range.has_width()) field.include_range(Field::kVaryingRange, header.range);
    const bool is_denoisable = coding.mode == FieldMode::quality && !coding.bound;
    const bool is_measured = errors.contains(header.field_index);
    const ErrorSketch* sketch = sketches.contains(header.field_index) ? &sketches.at(header.field_index) : nullptr;
    summary.sums[StepSummary::kCoarseBlocks] |= coding.mode == FieldMode::coarse;
    summary.sums[StepSummary::kDenoisableBlocks] |= is_denoisable;
    summary.sums[StepSummary::kReportingBlocks] |= is_measured || (sketch && coding.psnr);
    if (is_measured) {
      const MeasuredError& error = errors.at(header.field_index);
      set_error(error.valid_count,
                {error.error_rms, error.value_rms, error.gradient_error_rms, error.gradient_rms,
                 is_denoisable ? error.error_rms : 0, 0},
                field);
    } else if (is_constant && !header.has_mask) {
      set_error(point_count, {0, std::abs(header.range.low)}, field);
    } else if (sketch && coding.mode == FieldMode::constant && !header.has_mask) {
      set_constant_error(record.layout, *sketch, field);
    }
  }
  if (!summary.sums[StepSummary::kCoarseBlocks]) return;
  double& norm = summary.norms[StepSummary::kDownsamplingError];
  for (const auto& [field_index, sketch] : sketches)
    norm = std::hypot(norm, convert_rms_to_norm(sketch.downsampling_rmse, point_count));
}

}  // namespace

StepSummary summarize_record(const Record& record, const MissingRule& rule) {
  StepSummary summary;
  const std::optional<double> error_bound = get_error_bound(record);
  summary.maxima[StepSummary::kFramesSinceKeyframe] = record.frames_since_keyframe;
  summary.maxima[StepSummary::kErrorBound] = error_bound.value_or(INFINITY);
  summary.sums[StepSummary::kBlocks] = 1;
  summary.sums[StepSummary::kLosslessBlocks] = error_bound == 0;
  summary.sums[StepSummary::kMaskedBlocks] = record.has_section(SectionTag::masked_values);
  summary.sums[StepSummary::kChecksums] = record.checksum;
  add_section_sizes(record, summary);
  if (!record.has_section(SectionTag::values)) add_coded_fields(record, summary);
  for (const auto& [field_index, valid_values] : summarize_valid_values(record, rule)) {
    Field& field = summary.fields[field_index];
    field.include_range(Field::kValidRange, valid_values.range);
    field.maxima[Field::kErrorBound] = std::max(field.maxima[Field::kErrorBound], 0.0);
    const bool has_valid_values = valid_values.range.low <= valid_values.range.high;
    summary.sums[StepSummary::kUnmeasuredBlocks] |= has_valid_values && !field.sums[Field::kMeasuredPoints];
  }
  return summary;
}

void mark_transcoded(std::optional<double> error_bound, StepSummary& summary) {
  summary.maxima[StepSummary::kErrorBound] = error_bound.value_or(INFINITY);
  summary.sums[StepSummary::kLosslessBlocks] = error_bound == 0;
  summary.sums[StepSummary::kCoarseBlocks] = 0;
  summary.sums[StepSummary::kDenoisableBlocks] = 0;
  for (auto& [field_index, field] : summary.fields) {
    field.maxima[Field::kErrorBound] = error_bound.value_or(INFINITY);
    field.norms[Field::kDenoisableError] = 0;
  }
}

}  // namespace insitu
