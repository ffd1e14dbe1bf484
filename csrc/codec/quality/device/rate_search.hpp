// Searches for the one quantiser step at which a field's tile groups use up its error budget together.
#pragma once

#include "codec/quality/step_code.hpp"

namespace insitu::device {

// Each round codes the whole field. The search usually ends in the first, since it starts from the last step's result.
struct RateSearch {
  static constexpr int kMaxRoundCount = 10;
  static constexpr int kRefinedRoundCount = 5;  // Later rounds accept any error within the budget.
  // Shares of the budget.
  static constexpr double kAimedShare = 0.95;
  static constexpr double kAcceptedShare = 0.86;

  double budget;  // of the sum of squared errors
  int min_code;
  int max_code;
  int step_code;  // To try next. After the search, it is the best start for the next step.
  float slope;    // The rise of the error's base-2 logarithm over one step code.
  int round = 0;
  bool is_done = false;
  bool is_met = false;
  // The greatest code that has met the budget, and the least that has missed it.
  int accepted_code = -1;
  int rejected_code = kMaxStepCode + 1;
  int last_code = 0;
  float last_excess = 0;

  // Ends a round that gave `squared_error`. A step code from `effective_code` up to this round's gives the same.
  INSITU_SHARED void update(double squared_error, int effective_code) {
    const int code = std::min(step_code, std::max(effective_code, min_code));
    const float excess = approximate_log2(float(std::clamp(squared_error / (kAimedShare * budget), 0x1p-20, 0x1p20)));
    if (round > 0 && code != last_code) {
      const float measured_slope = (excess - last_excess) / float(code - last_code);
      slope = clamp_value(measured_slope, 0.125f / kStepCodesPerOctave, 2.f / kStepCodesPerOctave);
    }
    last_code = code;
    last_excess = excess;
    ++round;
    is_met = squared_error <= budget;
    const int estimate = code - int(std::lround(clamp_value(excess / slope, -96, 96)));
    if (is_met) {
      const bool can_rise = code == step_code && code < max_code && code + 1 < rejected_code && code != accepted_code;
      is_done = !can_rise || squared_error >= kAcceptedShare * budget || round >= kRefinedRoundCount;
      accepted_code = code;
      // A start near the limit of its range would be slow to leave, so it stays where a change had no effect.
      if (code == step_code) step_code = std::max(std::min(estimate, rejected_code - 1), code + !is_done);
    } else {
      is_done = round == kMaxRoundCount || code == min_code;
      rejected_code = code;
      if (accepted_code >= code) accepted_code = -1;
      const int margin = std::max(round - kRefinedRoundCount, 0) * kStepCodesPerOctave / 2;
      step_code = std::min(estimate - margin, code - 1);
      if (accepted_code >= 0) {
        const int midpoint = (accepted_code + code) / 2;
        step_code = round >= kRefinedRoundCount ? accepted_code : step_code > accepted_code ? step_code : midpoint;
      }
      if (round == kMaxRoundCount - 1) step_code = min_code;
    }
    step_code = std::clamp(step_code, min_code, max_code);
  }
};

}  // namespace insitu::device
