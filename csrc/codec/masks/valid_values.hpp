// The valid values of a field: its inliers, and the outliers that are stored among its masked values.
#pragma once

#include "codec/masks/outlier_detection.hpp"
#include "core/missing_values.hpp"
#include "format/record.hpp"

namespace insitu {

struct ValidSummary {
  Range range{INFINITY, -INFINITY};  // low > high if no value is valid.
  Index outlier_count = 0;

  void include_value(double value) { range = {std::min(range.low, value), std::max(range.high, value)}; }

  // Includes the values of `runs` that `rule` does not define as missing.
  template <class T>
  void include_outliers(const MaskedRuns& runs, const MissingRule& rule) {
    for (Index run_begin = 0; const MaskedRun& run : runs) {
      if (const T value = std::bit_cast<T>(BitPattern<T>(run.pattern)); !rule.is_missing(value)) {
        include_value(value);
        outlier_count += run.end - run_begin;
      }
      run_begin = run.end;
    }
  }
};

// Returns how many points of `field`, whose `statistics` are given, are valid by `rule`.
template <class T>
Index count_valid_values(const FieldSource<T>& field, const FieldStatistics<T>& statistics, const MissingRule& rule) {
  if (!statistics.mask) return get_volume(field.view.extent);
  ValidSummary summary;
  summary.include_outliers<T>(statistics.masked_runs, rule);
  return get_volume(field.view.extent) - statistics.masked_runs.back().end + summary.outlier_count;
}

// Returns the summary of each field of `record` under `rule`, by field index, or nothing if the variable is not
// downsampled. It needs no earlier record, and decodes no entropy-coded section.
std::map<Index, ValidSummary> summarize_valid_values(const Record& record, const MissingRule& rule);

// A field whose missing values and outliers have been identified.
template <class T>
class MaskedField {
 public:
  // Computes `statistics` of `source`, which must outlive this object, with its outliers and the values that `rule`
  // defines as missing masked. `expect_mask` is the hint of FieldSource::compute_statistics.
  MaskedField(const FieldSource<T>& source, const MissingRule& rule, bool expect_mask, FieldStatistics<T>& statistics)
      : field_(&source) {
    inlier_filter = compute_field_statistics(source, rule.get_filter<T>(), expect_mask, statistics);
    markers = rule.find_markers<T>(statistics.range);
    if (std::ranges::count(markers, inlier_filter.fill_value) == std::ssize(markers)) return;
    // A ValidFilter tests for only one marker, so all missing values become NaN in a copy.
    std::vector<T> host_buffer;
    const View<const T> values = source.get_host_view(make_box(source.view.extent), host_buffer);
    copied_values_.reserve(get_volume(values.extent));
    for_each_index(make_box(values.extent), [&](Index i, Index j, Index k) {
      copied_values_.push_back(rule.is_missing(values(i, j, k)) ? T(NAN) : values(i, j, k));
    });
    copied_field_ =
        make_cpu_field_source(View<const T>::make_contiguous(copied_values_.data(), values.extent), source.axes);
    field_ = copied_field_.get();
    inlier_filter = compute_field_statistics(*field_, ValidFilter<T>{}, true, statistics);
    markers = rule.find_markers<T>(statistics.range);
    if (statistics.mask) statistics.masked_runs = collect_masked_runs(values, statistics.mask);
  }

  // Returns the field to which `inlier_filter` applies: the source, or a copy with NaN for missing values.
  const FieldSource<T>& get_field() const { return *field_; }

  ValidFilter<T> inlier_filter;
  std::vector<T> markers;  // The missing-value markers inside the range of the inliers.

 private:
  const FieldSource<T>* field_;
  std::vector<T> copied_values_;
  std::unique_ptr<FieldSource<T>> copied_field_;
};

}  // namespace insitu
