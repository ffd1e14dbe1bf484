// Detects far outliers, such as a spike or an undeclared fill value. They would determine the quantiser step, so they
// are masked and stored exactly. They remain valid values.
#pragma once

#include <cmath>

#include "codec/sampling/value_probes.hpp"
#include "kernels/field_source.hpp"

namespace insitu {
namespace outlier_detection {

constexpr int kProbeCount = 96;
constexpr int kTrimRatio = 20;     // About one probe in this many is dropped from each tail.
constexpr int kTrimRounding = 17;  // So that three probes already lose one from each tail.
// There are no outliers if the trimmed probes span more than the field's range divided by this.
constexpr int kMinRangeRatio = 16;
// Outliers lie beyond this many consecutive empty octaves of distance from the median.
constexpr int kEmptyOctaveCount = 3;
constexpr int kTopBin = 31;  // Of OctaveBins.
constexpr int kMaxRounds = 6;

// Outliers cost their own bytes. One round may add kExtraRuns runs, plus one per kPointsPerExtraRun points.
constexpr size_t kExtraRuns = 16;
constexpr Index kPointsPerExtraRun = 2048;
// More runs are accepted if the half-range with outliers exceeds the inlier range by this factor.
constexpr double kDominanceRatio = 2048;
// All-zero inliers have no scale, and a block of fewer than kMinPointCount points separates by chance. In both cases,
// the range must exceed four times kMinMarkerScale, as it does with a typical marker such as -999.
constexpr Index kMinPointCount = 32;
constexpr double kMinMarkerScale = 200;

// Returns the sorted, distinct values at kProbeCount scattered points. The extremes are left out, so that a fill value
// may cover most of the field.
template <class T>
std::vector<T> gather_probes(const FieldSource<T>& field, ValidFilter<T> filter, T low, T high) {
  std::vector<T> probes = sample_values(field, filter, kProbeCount);
  std::erase_if(probes, [&](T value) { return value == low || value == high; });
  std::ranges::sort(probes);
  probes.erase(std::unique(probes.begin(), probes.end()), probes.end());
  if (probes.empty()) probes.push_back(std::abs(low) < std::abs(high) ? low : high);
  return probes;
}

// Returns `filter`, whose values span `range`, without the values beyond kEmptyOctaveCount empty octaves, if any.
template <class T>
std::optional<ValidFilter<T>> find_narrower_filter(const FieldSource<T>& field, ValidFilter<T> filter, Range range) {
  if (!range.has_width()) return std::nullopt;
  const T low = range.low;
  const T high = range.high;
  const std::vector<T> probes = gather_probes(field, filter, low, high);
  const size_t trim_count = (probes.size() + kTrimRounding) / kTrimRatio;
  const T trimmed_min = probes[trim_count];
  const T trimmed_max = probes[probes.size() - 1 - trim_count];
  const T median = probes[probes.size() / 2];
  if (trimmed_max / 2 - trimmed_min / 2 > (high / 2 - low / 2) / kMinRangeRatio) return std::nullopt;

  const OctaveBins<T> bins{median, std::max(OctaveBins<T>::get_distance_exponent(low, median),
                                            OctaveBins<T>::get_distance_exponent(high, median))};
  const std::uint32_t occupied_bins = field.find_occupied_octaves(filter, bins);
  const int top_probe_bin = std::max(bins.get_bin(trimmed_min), bins.get_bin(trimmed_max));
  for (int bin = kTopBin; bin - kEmptyOctaveCount > top_probe_bin; --bin) {
    // Looks for an occupied bin with only empty ones in the window below it.
    const std::uint32_t window = occupied_bins >> (bin - kEmptyOctaveCount) & ((2 << kEmptyOctaveCount) - 1);
    if (window != 1 << kEmptyOctaveCount) continue;
    const int radius_exponent = bins.max_exponent - kTopBin + bin - std::numeric_limits<T>::max_exponent + 1;
    const double radius = std::ldexp(1.0, radius_exponent);
    return ValidFilter<T>{T(std::max<double>(median - radius, low)), T(std::min<double>(median + radius, high)),
                          filter.fill_value};
  }
  return std::nullopt;
}

// Returns whether narrowing `full_range` to `inlier_range` is justified, in a block of `point_count` points whose
// masked runs grow from `old_run_count` to `new_run_count`.
inline bool should_mask_outliers(Range full_range, Range inlier_range, Index point_count, size_t old_run_count,
                                 size_t new_run_count) {
  const double half_width = full_range.high / 2 - full_range.low / 2;
  const double inlier_magnitude = std::abs(inlier_range.low);
  const double inlier_scale = inlier_range.has_width() ? inlier_range.get_width() : inlier_magnitude;
  const bool is_scale_unreliable = point_count < kMinPointCount || inlier_scale == 0;
  const double min_separation =
      is_scale_unreliable ? std::max({inlier_scale, inlier_magnitude, kMinMarkerScale}) : inlier_scale;
  const bool is_separated = half_width / 2 > min_separation;
  const bool is_within_budget = new_run_count <= old_run_count + kExtraRuns + point_count / kPointsPerExtraRun;
  const bool outliers_dominate = inlier_range.has_width() && inlier_scale < half_width / kDominanceRatio;
  return is_separated && (is_within_budget || outliers_dominate);
}

}  // namespace outlier_detection

// Computes `statistics` of the values of `field` that pass `filter` and are not outliers. Returns the filter that
// selects those inliers, narrowed to their range. `expect_mask` is the hint of FieldSource::compute_statistics.
template <class T>
ValidFilter<T> compute_field_statistics(const FieldSource<T>& field, ValidFilter<T> filter, bool expect_mask,
                                        FieldStatistics<T>& statistics) {
  field.compute_statistics(filter, expect_mask, statistics);
  for (int round = 0; round < outlier_detection::kMaxRounds; ++round) {
    const Range full_range = statistics.range;
    const size_t old_run_count = statistics.masked_runs.size();
    const auto narrower_filter = outlier_detection::find_narrower_filter(field, filter, full_range);
    if (!narrower_filter) break;
    field.compute_statistics(*narrower_filter, true, statistics);
    if (!outlier_detection::should_mask_outliers(full_range, statistics.range, get_volume(field.view.extent),
                                                 old_run_count, statistics.masked_runs.size())) {
      field.compute_statistics(filter, true, statistics);
      break;
    }
    filter = *narrower_filter;
  }
  return {T(statistics.range.low), T(statistics.range.high), filter.fill_value};
}

}  // namespace insitu
