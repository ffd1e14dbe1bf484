#include "format/container/step_merger.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

namespace insitu {
namespace {

// Times are equal within this many units of relative rounding error, if there is no interval to compare with.
constexpr double kMaxRoundingErrors = 4;
// Times that differ by more than this fraction of the step interval are never equal.
constexpr double kMaxIntervalFraction = 1e-3;
// This allows for the error that a simulation accumulates by summing its time steps.
constexpr double kRelativeTolerance = 1e-9;

// Whether two times differ only by rounding. `interval` separates the earlier one from its nearest neighbour.
bool is_same_time(double earlier, double later, std::optional<double> interval) {
  if (earlier == later) return true;
  if (earlier == std::floor(earlier) && later == std::floor(later)) return false;  // Integers have no rounding error.
  const double difference = std::abs(earlier - later);
  if (!interval) return difference <= kMaxRoundingErrors * std::numeric_limits<double>::epsilon() * std::abs(earlier);
  if (difference > kMaxIntervalFraction * *interval) return false;
  return difference <= kRelativeTolerance * std::max(std::abs(earlier), *interval) || float(earlier) == later ||
         float(later) == earlier;
}

}  // namespace

StepMerger::StepMerger(std::vector<double> earlier_times) : earlier_times_(std::move(earlier_times)) {
  bool has_direction = false;
  for (Index index = std::ssize(earlier_times_) - 1; index >= 0; --index) {
    const double time = earlier_times_[index];
    if (std::isnan(time)) continue;
    if (!sequence_.empty() && time != earlier_times_[sequence_.back()]) {
      const bool is_decreasing = time > earlier_times_[sequence_.back()];
      if (has_direction && is_decreasing != is_decreasing_) break;
      is_decreasing_ = is_decreasing;
      has_direction = true;
    }
    sequence_.push_back(index);
  }
  std::ranges::reverse(sequence_);
  if (sequence_.empty()) start_merge(std::ssize(earlier_times_));
}

// Returns the first step of the sequence that is not yet merged and not before `time`.
std::vector<StepMerger::Index>::const_iterator StepMerger::find_lower_bound(double time) const {
  return std::ranges::partition_point(
      sequence_, [&](Index index) { return index < next_earlier_index_ || is_before(earlier_times_[index], time); });
}

std::optional<StepMerger::Index> StepMerger::find_repeated_step(double time) const {
  if (std::isnan(time)) return std::nullopt;
  const Index bound = find_lower_bound(time) - sequence_.begin();
  const auto is_in_range = [&](Index position) { return 0 <= position && position < std::ssize(sequence_); };
  for (const Index position : {bound, bound - 1}) {
    if (!is_in_range(position) || sequence_[position] < next_earlier_index_) continue;
    const double earlier = earlier_times_[sequence_[position]];
    std::optional<double> interval;
    for (const Index neighbour : {position - 1, position + 1}) {
      if (!is_in_range(neighbour)) continue;
      const double distance = std::abs(earlier_times_[sequence_[neighbour]] - earlier);
      if (distance > 0) interval = std::min(distance, interval.value_or(distance));
    }
    if (is_same_time(earlier, time, interval)) return sequence_[position];
  }
  return std::nullopt;
}

bool StepMerger::add_step(double time) {
  if (prefix_length_) return merge_step(time);
  const auto first_non_nan = std::ranges::find_if_not(pending_times_, [](double value) { return std::isnan(value); });
  const double first_time = first_non_nan == pending_times_.end() ? time : *first_non_nan;
  if (const auto repeated_index = find_repeated_step(time)) {
    const auto first_position = find_lower_bound(first_time);
    start_merge(first_position == sequence_.end() ? *repeated_index : std::min(*first_position, *repeated_index));
    return merge_step(time);
  }
  pending_times_.push_back(time);
  if (is_before(earlier_times_[sequence_.back()], time) || is_before(time, first_time)) {
    start_merge(std::ssize(earlier_times_));  // The session is past the sequence, or runs in the opposite direction.
  }
  return false;
}

void StepMerger::finish() {
  if (!prefix_length_) start_merge(std::ssize(earlier_times_));
  emit_earlier_steps(std::ssize(earlier_times_));
}

void StepMerger::start_merge(Index prefix_length) {
  prefix_length_ = prefix_length;
  next_earlier_index_ = prefix_length;
  for (const double time : std::exchange(pending_times_, {})) merge_step(time);
}

bool StepMerger::merge_step(double time) {
  std::optional<Index> repeated_index = find_repeated_step(time);
  if (!repeated_index && !std::isnan(time)) {
    const auto bound = find_lower_bound(time);
    if (bound != sequence_.begin()) emit_earlier_steps(*(bound - 1) + 1);
    // A lost step that the session passes over has been computed again.
    if (next_earlier_index_ < std::ssize(earlier_times_) && std::isnan(earlier_times_[next_earlier_index_])) {
      repeated_index = next_earlier_index_;
    }
  }
  if (repeated_index) {
    emit_earlier_steps(*repeated_index);
    ++next_earlier_index_;
  }
  merged_steps_.emplace_back(repeated_index, next_session_index_++);
  return repeated_index.has_value();
}

void StepMerger::emit_earlier_steps(Index end) {
  while (next_earlier_index_ < end) merged_steps_.emplace_back(next_earlier_index_++, std::nullopt);
}

}  // namespace insitu
