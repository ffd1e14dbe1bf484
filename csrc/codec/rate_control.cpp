#include "codec/rate_control.hpp"

#include <cmath>

#include "codec/predictive/quantiser.hpp"
#include "codec/quality/quality_encoder.hpp"
#include "format/field_header.hpp"
#include "kernels/cell_statistics.hpp"

namespace insitu {
namespace {

// Quantiser steps, in units of the downsampling RMSE.
constexpr double kCoarseStep = 1;  // At kReferenceScale.
constexpr double kSampleStep = 3;
constexpr double kBoundaryResidualStep = 3;
constexpr double kReferenceScale = 4;
constexpr double kMaxPartialCellFactor = 1.4;

// The RMSE, as a fraction of the range, that is assumed for a block that is too small to measure it.
constexpr double kDefaultRelativeRmse = 1.0 / 512;
// The running RMSE rises slowly, which averages out the estimate's noise, and falls at once.
constexpr double kRmseUpdateWeight = 0.25;
constexpr double kMaxRunningRmseRatio = 2;  // To the latest estimate.

// A bound that outliers or a constant region set, such as an undeclared marker of 1e20, would erase the other values.
// Beyond this ratio of the valid range to the inlier range, the quantiser follows the inlier range.
constexpr double kMaxRangeRatio = 1024;

// No RMS tolerance is finer than this, so round-off noise costs nothing.
constexpr double kMinToleranceUlps = 2;

// The default quality protects a positive field whose central range spans this ratio. Its values down to
// kProtectedFloor of the block's maximum then have a relative error of at most kProtectedFraction.
constexpr double kMinProtectedSpan = 1000;
constexpr double kProtectedFloor = 1e-10;
constexpr double kProtectedFraction = 0.9;
// Values above this many tolerances keep their magnitude without protection.
constexpr double kSafeToleranceCount = 8;
// The limits of the logarithmic mode's float64 arithmetic.
constexpr double kMinRelativeBound = 1e-9;
constexpr double kMaxMagnitudeOverBound = 0x1p30;

// The error sketch of a field with a very loose bound still resolves this fraction of the range.
constexpr double kMaxRelativeSketchRmse = 1.0 / 64;

// Returns `fraction` of the width of `range`, without overflow.
double scale_range_width(double fraction, Range range) {
  if (!range.has_width()) return 0;
  return std::min(2 * (fraction * (range.high / 2 - range.low / 2)), std::numeric_limits<double>::max());
}

FieldTarget get_range_relative_target(double fraction, const FieldRanges& ranges) {
  const double valid_bound = scale_range_width(fraction, ranges.valid);
  const double inlier_bound = scale_range_width(fraction, ranges.inlier);
  const bool outliers_dominate = inlier_bound > 0 && valid_bound / kMaxRangeRatio > inlier_bound;
  return {valid_bound, outliers_dominate ? inlier_bound : valid_bound};
}

// Returns the spacing of the field's type at its greatest magnitude.
double get_ulp(const FieldSummary& field) {
  return dispatch_float_type(field.type, [&]<class T>(T) {
    const double magnitude = std::max({-field.range.low, field.range.high, double(std::numeric_limits<T>::min())});
    return std::ldexp(double(std::numeric_limits<T>::epsilon()), std::ilogb(magnitude));
  });
}

std::optional<FieldPlan> plan_quality_codec(const FieldTarget& target, double tolerance, bool is_pointwise,
                                            const FieldSummary& field) {
  // A decoded value that equals a marker moves by one more unit.
  const double rounding_error = (0.5 + field.marker_count) * get_ulp(field);
  const QualityTarget quality{tolerance, is_pointwise, rounding_error, field.valid_count, field.prefers_speed};
  if (!QualityEncoder::can_encode(field.range, quality)) return std::nullopt;
  return FieldPlan{FieldMode::quality, target, 0, quality};
}

std::optional<FieldPlan> plan_for_bound(const FieldTarget& target, double bound, const FieldSummary& field) {
  if (!field.range.has_width() || field.range.get_width() <= bound * Quantiser::kBoundSafetyFactor)
    return FieldPlan{FieldMode::constant, target, bound};
  // The predictive codec is several times faster, and its float64 arithmetic reaches finer bounds.
  if ((!field.prefers_speed || field.is_on_device) && !target.psnr) {
    if (const auto plan = plan_quality_codec(target, bound, true, field)) return plan;
  }
  if (Quantiser::find_for_bound(bound, field.range, field.type)) return FieldPlan{FieldMode::bounded, target, bound};
  return std::nullopt;
}

// Returns a plan in `mode`, whose encoder measures its error directly.
FieldPlan make_measured_plan(FieldMode mode, const FieldTarget& target, const FieldSummary& field,
                             RelativeTarget relative = {}) {
  return {mode, target, 0, {0, true, 0, field.valid_count, field.prefers_speed}, relative};
}

std::optional<FieldPlan> plan_for_relative_bound(const FieldTarget& target, const FieldSummary& field) {
  if (!field.range.has_width()) return FieldPlan{FieldMode::constant, target};
  const double epsilon =
      dispatch_float_type(field.type, []<class T>(T) { return double(std::numeric_limits<T>::epsilon()); });
  const double fraction = *target.relative_bound * Quantiser::kBoundSafetyFactor - 4 * epsilon;
  if (fraction < std::max(kMinRelativeBound, 4 * epsilon)) return std::nullopt;
  return make_measured_plan(FieldMode::logarithmic, target, field, {fraction});
}

// A partial block cannot see the field's percentiles. It uses the previous step's, and without those it protects any
// values that `tolerance` would erase.
bool needs_small_value_protection(const FieldTarget& target, const FieldSummary& field, double tolerance) {
  const Range central = field.central_range;
  if (central.low > central.high) return false;
  if (central.high > kMinProtectedSpan * central.low) return true;
  if (!field.is_partial || central.low > kSafeToleranceCount * tolerance) return false;
  const FieldRanges& reference = target.reference;
  if (!reference.inlier.has_width()) return true;
  return reference.valid.low > 0 && std::max(central.high, reference.central.high) >
                                        kMinProtectedSpan * std::min(central.low, reference.central.low);
}

// An absolute bound of `tolerance` meets both the RMS and the local limit.
std::optional<FieldPlan> plan_small_value_protection(const FieldTarget& target, const FieldSummary& field,
                                                     double tolerance) {
  const double max_error = tolerance * Quantiser::kBoundSafetyFactor - 2 * get_ulp(field);
  if (max_error < tolerance / 2 || field.range.high > kMaxMagnitudeOverBound * max_error) return std::nullopt;
  const double floor = std::min(kProtectedFloor * field.range.high, max_error / 4);
  return make_measured_plan(FieldMode::logarithmic, target, field, {kProtectedFraction, max_error, floor});
}

std::optional<FieldPlan> plan_for_psnr(const FieldTarget& target, const FieldSummary& field) {
  if (!field.range.has_width()) return FieldPlan{FieldMode::constant, target};
  if (field.has_only_whole_numbers) return make_measured_plan(FieldMode::integer, target, field);
  const double reference_width = field.is_partial ? scale_range_width(1, target.reference.inlier) : 0;
  const double width = target.psnr->value_range.value_or(std::max(field.range.get_width(), reference_width));
  const double min_tolerance = kMinToleranceUlps * get_ulp(field);
  const double tolerance = std::max(width * std::pow(10, -target.psnr->psnr / 20), min_tolerance);
  if (field.range.get_width() <= 2 * min_tolerance) return FieldPlan{FieldMode::constant, target, tolerance};
  if (needs_small_value_protection(target, field, tolerance))
    return plan_small_value_protection(target, field, tolerance);
  if (const auto plan = plan_quality_codec(target, tolerance, false, field)) return plan;
  return plan_for_bound(target, tolerance, field);
}

// A partial cell has less weight in its cell's mean, and so has its error. Returns by how much the step may grow.
double get_partial_cell_factor(const Axes& axes, Filter filter) {
  double factor = 1;
  for (const Axis& axis : axes) {
    const Span cells = axis.get_cells(filter);
    double weight_sum = 0;
    double squared_weight_sum = 0;
    for (Index cell = cells.begin; cell < cells.end; ++cell) {
      const double weight = double(axis.get_partial_cell(cell, filter).size()) / axis.get_support(cell, filter).size();
      weight_sum += weight;
      squared_weight_sum += weight * weight;
    }
    if (cells.size() > 2) factor *= std::sqrt(weight_sum / squared_weight_sum);
  }
  return std::min(factor, kMaxPartialCellFactor);
}

}  // namespace

FieldTarget get_field_target(const Mode& mode, const FieldRanges& global_ranges) {
  return std::visit(
      Overloaded{
          [](Downsampled) { return FieldTarget{std::nullopt}; },
          [&](const TargetPsnr& target) {
            return FieldTarget{.bound = {}, .psnr = target, .reference = global_ranges};
          },
          [](TargetRatio) -> FieldTarget { throw std::logic_error("a ratio needs RatioSearch"); },
          [](PointwiseRelativeBound bound) { return FieldTarget{.bound = {}, .relative_bound = bound.fraction}; },
          [](AbsoluteBound bound) { return FieldTarget{bound.max_error}; },
          [&](RangeRelativeBound bound) { return get_range_relative_target(bound.fraction, global_ranges); },
          [](Lossless) { return FieldTarget{0.0}; },
      },
      mode);
}

FieldCoding FieldPlan::get_coding() const {
  if (!target.psnr || target.psnr->is_searched)
    return {.mode = mode, .bound = target.bound, .relative_bound = target.relative_bound};
  return {mode, target.bound, target.psnr->psnr, target.psnr->value_range};
}

bool needs_central_range(const FieldTarget& target, Range valid_range, bool is_partial) {
  if (!target.psnr || !target.psnr->is_default || !(0 < valid_range.low && valid_range.low <= valid_range.high))
    return false;
  return is_partial || valid_range.high > kMinProtectedSpan * valid_range.low;
}

FieldPlan plan_field(const FieldTarget& target, const FieldSummary& field) {
  const FieldPlan lossless_plan{FieldMode::lossless, {0.0}};
  // A field header names only one marker that decoded values must avoid.
  if (!is_codable(field.range) || field.marker_count > 1) return lossless_plan;
  if (target.psnr) return plan_for_psnr(target, field).value_or(lossless_plan);
  if (target.relative_bound) return plan_for_relative_bound(target, field).value_or(lossless_plan);
  if (!target.bound) return {FieldMode::coarse, target};
  for (const double bound : {target.preferred_bound, *target.bound}) {
    if (const auto plan = plan_for_bound(target, bound, field)) return *plan;
  }
  return lossless_plan;
}

double get_bounded_sketch_rmse(const FieldPlan& plan, Range range) {
  return std::min(plan.quantiser_bound, range.get_width() * kMaxRelativeSketchRmse);
}

int count_downsampled_axes(const Axes& axes) {
  return std::ranges::count_if(axes, [](const Axis& axis) { return axis.scale > 1; });
}

double CoarseRateControl::update_rmse(std::optional<double> measured_rmse, Range range) {
  const double rmse = measured_rmse.value_or(kDefaultRelativeRmse * range.get_width());
  const double averaged = (1 - kRmseUpdateWeight) * running_rmse_ + kRmseUpdateWeight * rmse;
  running_rmse_ = running_rmse_ == 0 ? rmse : std::min(averaged, kMaxRunningRmseRatio * rmse);
  return rmse;
}

// At a small scale, the coarse grid is most of the run, so its precision costs more. The step grows fastest in 2D,
// where a generator also recovers more of the quantisation error.
double CoarseRateControl::get_coarse_step(const Axes& axes, Filter filter) const {
  const int axis_count = count_downsampled_axes(axes);
  const double relative_resolution = kReferenceScale * std::pow(get_point_weight<double>(axes), 1.0 / axis_count);
  const double exponent = relative_resolution < 1 || axis_count == 2 ? 1 : 1.0 / 3;
  return kCoarseStep * std::pow(relative_resolution, exponent) * get_partial_cell_factor(axes, filter) * running_rmse_;
}

double CoarseRateControl::get_sample_step() const { return kSampleStep * running_rmse_; }

double CoarseRateControl::get_boundary_residual_step() const { return kBoundaryResidualStep * running_rmse_; }

}  // namespace insitu
