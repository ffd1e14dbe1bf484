// Tile groups are encoded in waves. Those of one wave are independent, so that threads can share them, and each wave
// makes up for the error that the earlier ones left. Nothing here depends on the number of threads.
#pragma once

#include "codec/quality/control/tile_encoder.hpp"

namespace insitu {

// Trials take time, so most tile groups of a large block take their results from a `leader` in an earlier wave.
struct ScheduledGroup {
  size_t group;
  size_t leader;  // the group itself if it runs the trials
};

using Wave = std::vector<ScheduledGroup>;

// Splits the tile groups, which are in `order`, into waves. With `shares_budget`, the waves get smaller towards the
// end.
std::vector<Wave> schedule_waves(std::span<const size_t> order, bool shares_budget);

class BudgetDivider {
 public:
  // `curves` holds each tile group's expected error, and must outlive this. They add up to about `budget` at
  // `step_code`.
  BudgetDivider(std::span<const DistortionCurve> curves, double budget, int step_code);

  // Returns the budget of each tile group of `wave`, which is the next one, when `squared_error` is left.
  std::vector<ErrorBudget> divide_budget(const Wave& wave, double squared_error);

 private:
  std::span<const DistortionCurve> curves_;
  DistortionCurve remaining_curve_;
  size_t remaining_count_;
  double reserve_per_group_;
  int step_code_;
};

}  // namespace insitu
