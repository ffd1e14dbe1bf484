// Measures the error of a field whose decoded values the encoder holds in full.
#pragma once

#include "codec/field_codec.hpp"
#include "codec/sampling/measured_error.hpp"

namespace insitu {

struct DirectErrorSums {
  double squared_values;
  double squared_error;
  GradientSums gradients;
};

// Returns the sums over the points of `values` that pass `inlier_filter`, with `values` and `decoded` times `gain`.
template <class T, class U>
DirectErrorSums sum_direct_errors(View<const T> values, ValidFilter<T> inlier_filter, View<const U> decoded,
                                  double gain);

// Appends the MeasuredError that `report` gives for the field in `input` to `sections`, and returns the RMS error. Its
// sketch is all zeros, since no generator is applied to such a field.
template <class T>
double write_unsketched_error(const FieldEncoderInput<T>& input, const QualityReport& report,
                              SectionWriters& sections) {
  constexpr size_t kSketchSumCount = 8;
  MeasuredError error = MeasuredError::from_report(input.step, input.plan.quality.value_count, report);
  error.is_sum_negative.resize(kSketchSumCount);
  error.write(input.metadata.header.range.get_width(), get_volume(input.field.view.extent),
              sections[SectionTag::measured_error]);
  return error.error_rms;
}

// Appends the MeasuredError of `decoded` against `values`, the host view of the field in `input`, to `sections`.
// Returns the RMS error.
template <class T, class U>
double write_direct_error(const FieldEncoderInput<T>& input, View<const T> values, View<const U> decoded,
                          SectionWriters& sections) {
  const Range range = input.metadata.header.range;
  const double unit = std::max(-range.low, range.high);  // Squares in this unit cannot overflow.
  const DirectErrorSums sums = sum_direct_errors(values, input.inlier_filter, decoded, 1 / unit);
  const auto get_norm = [&](double sum) { return unit * std::sqrt(sum); };
  return write_unsketched_error(input,
                                {get_norm(sums.squared_error), get_norm(sums.squared_values),
                                 get_norm(sums.gradients.squared_error), get_norm(sums.gradients.squared_values)},
                                sections);
}

}  // namespace insitu
