// Orders a session's steps among those of the earlier sessions, for the writer and the reader. See docs/format.md.
#pragma once

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

namespace insitu {

// A session that repeats an earlier time is merged by time into the latest monotonic sequence of earlier steps.
// Any other session follows the earlier steps. A lost step's time is NaN.
class StepMerger {
 public:
  using Index = std::int64_t;
  // The indices of an earlier step and of a step of the session. Both are set if the second repeats the first.
  using MergedStep = std::pair<std::optional<Index>, std::optional<Index>>;

  explicit StepMerger(std::vector<double> earlier_times);

  // Adds the session's next step. Returns whether it repeats an earlier step.
  bool add_step(double time);
  // Marks the end of the session.
  void finish();
  // Removes and returns the steps whose order is final. They follow the first `get_prefix_length()` earlier steps.
  std::vector<MergedStep> take_steps() { return std::exchange(merged_steps_, {}); }
  // Valid once `take_steps` has returned a step.
  Index get_prefix_length() const { return prefix_length_.value(); }

 private:
  bool is_before(double first, double second) const { return is_decreasing_ ? first > second : first < second; }
  std::vector<Index>::const_iterator find_lower_bound(double time) const;
  std::optional<Index> find_repeated_step(double time) const;
  void start_merge(Index prefix_length);
  bool merge_step(double time);
  void emit_earlier_steps(Index end);

  std::vector<double> earlier_times_;
  std::vector<Index> sequence_;  // indices of the latest monotonic sequence of earlier times, without NaN
  bool is_decreasing_ = false;
  std::vector<double> pending_times_;  // of the session, until `prefix_length_` is known
  std::optional<Index> prefix_length_;
  Index next_earlier_index_ = 0;
  Index next_session_index_ = 0;
  std::vector<MergedStep> merged_steps_;
};

}  // namespace insitu
