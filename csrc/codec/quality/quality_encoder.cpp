#include "codec/quality/quality_encoder.hpp"

#include <numeric>

#include "codec/quality/control/wave_schedule.hpp"
#include "core/parallel.hpp"

namespace insitu {
namespace {

struct TileResult {
  TileError error;
  GradientSums gradients;
};

}  // namespace

bool QualityEncoder::can_encode(Range range, const QualityTarget& target) {
  return FieldStep(range, target, std::nullopt).tolerance > 0;
}

TileGeometry QualityEncoder::get_geometry(size_t group) const {
  return get_tile_geometry(state_.boxes[group], block_, global_extent_);
}

// All tile groups aim at one step, which is the best division of the budget. Their curves say where it lies.
std::vector<size_t> QualityEncoder::sort_by_error(TileRequest& request, double budget, bool has_new_unit) {
  if (has_new_unit) {
    run_parallel(policies_.size(), [&](Index group) {
      policies_[group].max_step_code = kMaxStepCode;
      TileEncoder(request, get_geometry(group), state_.histories[group], policies_[group]).analyze();
    });
  }
  DistortionCurve total;
  for (const TilePolicy& policy : policies_) total.add(policy.curve);
  request.typical_step_code =
      std::clamp(total.find_step_code(budget), get_step_code(request.tolerance), get_step_code(32 * request.tolerance));
  std::vector<size_t> order(policies_.size());
  std::iota(order.begin(), order.end(), 0);
  // The last tile groups make up for the others' deviations, so they should have the most error to work with.
  std::ranges::stable_sort(order, {},
                           [&](size_t group) { return policies_[group].curve.evaluate(request.typical_step_code); });
  return order;
}

QualityReport QualityEncoder::encode(const Signal& signal, Range range, const QualityTarget& target, Index step,
                                     bool is_keyframe, ByteWriter& output, const ErrorRowSink& sink) {
  const Extent extent = get_extent(block_);
  const bool is_first = policies_.empty();
  const FieldStep field_step(range, target,
                             is_first || is_keyframe ? std::nullopt : std::optional(state_.normalization));
  const double old_unit = state_.normalization.unit;
  if (field_step.resets) state_.reset(extent, range);
  const Normalization normalization = state_.normalization;
  const size_t group_count = state_.boxes.size();
  policies_.resize(group_count);
  const double tolerance = field_step.tolerance;
  TileRequest request{signal,   normalization,        field_step.output,   tolerance, 0,
                      is_first, target.prefers_speed, std::uint64_t(step), sink};

  const double budget = tolerance * tolerance * target.value_count;
  std::vector<size_t> order(group_count);
  std::iota(order.begin(), order.end(), 0);
  if (!target.is_pointwise) order = sort_by_error(request, budget, is_first || normalization.unit != old_unit);
  std::vector<DistortionCurve> curves;
  for (const TilePolicy& policy : policies_) curves.push_back(policy.curve);
  BudgetDivider divider(curves, budget, request.typical_step_code);

  std::vector<Bytes> payloads(group_count);
  ErrorTotals totals(normalization);
  for (const Wave& wave : schedule_waves(order, !target.is_pointwise)) {
    const std::vector<ErrorBudget> budgets = divider.divide_budget(wave, budget - totals.get_squared_error());
    std::vector<TileResult> results(wave.size());
    run_parallel(wave.size(), [&](Index index) {
      const auto [group, leader] = wave[index];
      TilePolicy& policy = policies_[group];
      policy.transform = policies_[leader].transform;
      policy.step_over_bound = policies_[leader].step_over_bound;
      TileRequest tile_request = request;
      if (target.is_pointwise) tile_request.typical_step_code = get_step_code(policy.step_over_bound * tolerance);
      TileEncoder encoder(tile_request, get_geometry(group), state_.histories[group], policy);
      payloads[group] = target.is_pointwise ? encoder.encode_within_bound(group == leader)
                                            : encoder.encode_within_budget(budgets[index], group == leader);
      results[index] = {encoder.error, encoder.gradients};
    });
    for (const TileResult& result : results) totals.add(result.error, result.gradients);
  }
  field_step.write(payloads, output);
  return totals.get_report();
}

}  // namespace insitu
