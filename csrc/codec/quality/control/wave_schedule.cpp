#include "codec/quality/control/wave_schedule.hpp"

namespace insitu {

std::vector<Wave> schedule_waves(std::span<const size_t> order, bool shares_budget) {
  constexpr size_t kMaxLeaderCount = 8;
  const size_t leader_interval = ceil_div(order.size(), kMaxLeaderCount);
  Wave leaders;
  Wave followers;
  for (size_t position = 0; position < order.size(); ++position) {
    const bool is_leader = position % leader_interval == 0 && leader_interval > 1;
    (is_leader ? leaders : followers).push_back({order[position], order[position - position % leader_interval]});
  }
  std::vector<Wave> waves;
  if (!leaders.empty()) waves.push_back(leaders);
  const size_t min_size = order.size() < 4 ? 1 : std::max<size_t>(order.size() / 8, 2);
  for (std::span<const ScheduledGroup> rest = followers; !rest.empty(); rest = rest.subspan(waves.back().size())) {
    // A multiple of a power of two leaves no thread idle.
    const size_t size =
        !shares_budget || rest.size() < 2 * min_size ? rest.size() : std::bit_floor(rest.size() * 2 / 3);
    waves.emplace_back(rest.begin(), rest.begin() + size);
  }
  return waves;
}

BudgetDivider::BudgetDivider(std::span<const DistortionCurve> curves, double budget, int step_code)
    : curves_(curves),
      remaining_count_(curves.size()),
      reserve_per_group_(budget / curves.size() / 64),
      step_code_(step_code) {
  for (const DistortionCurve& curve : curves) remaining_curve_.add(curve);
}

std::vector<ErrorBudget> BudgetDivider::divide_budget(const Wave& wave, double squared_error) {
  remaining_count_ -= wave.size();
  const bool is_last = remaining_count_ == 0;
  const int step_code = std::max(remaining_curve_.find_step_code(squared_error), step_code_ - kStepCodesPerOctave);
  // The curves are a step old, so a part of the limit is shared equally.
  const double equal_part = squared_error / (wave.size() + remaining_count_) / (is_last ? 32 : 4);
  const auto get_weight = [&](ScheduledGroup member) { return curves_[member.group].evaluate(step_code) + equal_part; };
  double total_weight = 0;
  for (const ScheduledGroup member : wave) total_weight += get_weight(member);
  const double wave_limit = squared_error - reserve_per_group_ * remaining_count_;
  std::vector<ErrorBudget> budgets;
  for (const ScheduledGroup member : wave) {
    const double max_error = wave_limit * get_weight(member) / total_weight;
    budgets.push_back({is_last ? max_error : squared_error, {}, max_error});
    if (is_last) continue;
    budgets.back().other_groups = remaining_curve_;
    budgets.back().other_groups.add(curves_[member.group], -1);
  }
  for (const ScheduledGroup member : wave) remaining_curve_.add(curves_[member.group], -1);
  return budgets;
}

}  // namespace insitu
