#include "writer/encoding/step_encoder.hpp"

#include <cmath>
#include <set>
#include <utility>

#include "codec/task_scheduling.hpp"

namespace insitu {
namespace {

// Accumulates the ranges of several fields, one row for each. Lower limits are negated, so that an elementwise
// maximum over ranks gives the union of the ranges.
struct RangeTable {
  static constexpr size_t kRowSize = 6;
  std::vector<double> maxima;

  explicit RangeTable(size_t row_count) : maxima(kRowSize * row_count, -INFINITY) {}

  void add_ranges(size_t row, const FieldRanges& ranges) {
    double* maximum = &maxima[kRowSize * row];
    for (const Range range : {ranges.valid, ranges.inlier.has_width() ? ranges.inlier : kEmptyRange, ranges.central}) {
      maximum[0] = std::max(maximum[0], -range.low);
      maximum[1] = std::max(maximum[1], range.high);
      maximum += 2;
    }
  }

  FieldRanges get_ranges(size_t row) const {
    const double* limits = &maxima[kRowSize * row];
    return {{-limits[0], limits[1]}, {-limits[2], limits[3]}, {-limits[4], limits[5]}};
  }
};

// Calls `function` unless `step` has failed, and stores its error in `step`.
void record_encoding_error(Step& step, const std::function<void()>& function) {
  try {
    if (!step.encoding_error) function();
  } catch (const std::exception& error) {
    step.encoding_error = CollectiveError::from_exception(error);
  }
}

}  // namespace

BlockSeries& StepEncoder::get_or_create_series(const QueuedBlock& block) {
  const BlockBox box{block.layout.start, block.layout.count};
  return series_[block.name].try_emplace(box, block.layout, block.variable->config.codec).first->second;
}

// A deferred block gets the ranges of its own step, and a PSNR target those of the variable's previous step.
BlockEncoder::GlobalRanges StepEncoder::get_global_ranges(const QueuedBlock& block) const {
  const auto& states = needs_global_ranges(block.mode) ? step_states_ : committed_states_;
  const bool is_whole_grid = block.layout.count == block.layout.shape;
  if (!states.contains(block.name) || (is_whole_grid && std::holds_alternative<RangeRelativeBound>(block.mode)))
    return {};
  return states.at(block.name).ranges;
}

// Returns the frames of each of `blocks`, which continue the corresponding `series`, in its own mode or `trial_mode`.
std::vector<FrameList> StepEncoder::encode_in_parallel(const BlockList& blocks, const std::vector<BlockSeries*>& series,
                                                       const std::optional<Mode>& trial_mode) {
  Index inner_task_count = 1;
  for (size_t index = 0; index < blocks.size(); ++index) {
    const QueuedBlock& block = *blocks[index];
    const Index task_count = series[index]->count_tasks(trial_mode.value_or(block.mode));
    inner_task_count = std::max(inner_task_count, block.values->device ? kSequential : task_count);
  }
  std::vector<FrameList> frames(blocks.size());
  const ThreadLimit thread_limit(thread_count_);
  run_outer_tasks(blocks.size(), inner_task_count, [&](Index index) {
    const QueuedBlock& block = *blocks[index];
    frames[index] = series[index]->encode(*block.values, block.run_step, trial_mode.value_or(block.mode),
                                          get_global_ranges(block), collectives_.backend);
  });
  return frames;
}

void StepEncoder::encode_into_step(const BlockList& blocks, Step& step) {
  BlockList distinct_blocks;
  std::vector<BlockSeries*> series;
  std::set<BlockSeries*> visited_series;
  for (const QueuedBlock* block : blocks) {
    BlockSeries* block_series = &get_or_create_series(*block);
    if (!visited_series.insert(block_series).second) continue;  // The step will fail, since its blocks overlap.
    distinct_blocks.push_back(block);
    series.push_back(block_series);
  }
  std::vector<FrameList> frames = encode_in_parallel(distinct_blocks, series, std::nullopt);
  for (size_t index = 0; index < frames.size(); ++index)
    step.frames[distinct_blocks[index]->name].append(std::move(frames[index]));
}

void StepEncoder::encode_block(const QueuedBlock& block, Step& step) { encode_into_step({&block}, step); }

void StepEncoder::encode_queued_blocks(Step& step) {
  if (step.queued_blocks.empty()) return;
  BlockList blocks;
  for (const QueuedBlock& block : step.queued_blocks) blocks.push_back(&block);
  record_encoding_error(step, [&] { encode_into_step(blocks, step); });
  step.queued_blocks.clear();
  step.queued_value_count = 0;
}

// Sets the ranges in `step_states_`: of the variables that need them before encoding, or else of the others.
void StepEncoder::reduce_ranges(const Step& step, bool of_deferred_variables) {
  std::map<std::string, size_t> first_rows;
  size_t row_count = 0;
  for (const auto& [name, variable] : step.global_variables) {
    const VariableDescriptor& descriptor = *variable.descriptor;
    if (descriptor.range_count == 0 || descriptor.needs_global_ranges != of_deferred_variables) continue;
    first_rows[name] = row_count;
    row_count += descriptor.range_count;
  }
  if (row_count == 0) return;

  RangeTable table(row_count);
  const auto add_block_ranges = [&](const std::string& name, const std::map<Index, FieldRanges>& block_ranges) {
    for (const auto& [field_index, ranges] : block_ranges) table.add_ranges(first_rows.at(name) + field_index, ranges);
  };
  if (of_deferred_variables) {
    const ThreadLimit thread_limit(thread_count_);
    collectives_.run_collectively([&] {
      for (const QueuedBlock& block : step.deferred_blocks)
        add_block_ranges(block.name, get_or_create_series(block).measure_ranges(*block.values));
    });
  } else {
    for (const auto& [name, local] : step.local_variables) {
      if (!first_rows.contains(name)) continue;
      for (const BlockBox& box : local.blocks) add_block_ranges(name, series_.at(name).at(box).get_latest_ranges());
    }
  }
  collectives_.allreduce_max(table.maxima);
  for (const auto& [name, first_row] : first_rows) {
    const VariableDescriptor& descriptor = *step.global_variables.at(name).descriptor;
    SharedState& state = step_states_[name];
    if (committed_states_.contains(name)) state = committed_states_.at(name);
    state.ratio = descriptor.ratio;
    state.ranges.resize(descriptor.range_count);
    for (Index field = 0; field < descriptor.range_count; ++field)
      state.ranges[field] = table.get_ranges(first_row + field);
  }
}

void StepEncoder::begin_encoding(const Step& step) { reduce_ranges(step, true); }

void StepEncoder::encode_blocks(Step& step) {
  encode_queued_blocks(step);
  BlockList bounded_blocks;
  for (const QueuedBlock& block : step.deferred_blocks) {
    if (!std::holds_alternative<TargetRatio>(block.mode)) bounded_blocks.push_back(&block);
  }
  record_encoding_error(step, [&] {
    encode_into_step(bounded_blocks, step);
    for (const auto& [name, overhead] : step.overheads) {
      const TargetPsnr target{.psnr = step_states_.at(name).psnr, .is_searched = true};
      first_trials_[name] = encode_trial(step, name, target);
    }
  });
}

void StepEncoder::finish_encoding(Step& step) {
  for (const auto& [name, overhead] : step.overheads) encode_within_budget(step, name);
  step.deferred_blocks.clear();
  reduce_ranges(step, false);
}

void StepEncoder::commit_step(const Step& step) {
  for (auto& [name, state] : std::exchange(step_states_, {})) committed_states_[name] = std::move(state);
  // A block that returns to this rank must start with a keyframe.
  for (const auto& [name, variable] : step.global_variables) {
    std::vector<BlockBox> boxes;
    if (step.local_variables.contains(name)) boxes = step.local_variables.at(name).blocks;
    std::ranges::sort(boxes);
    std::erase_if(series_[name], [&](const auto& entry) { return !std::ranges::binary_search(boxes, entry.first); });
  }
}

void StepEncoder::discard_step() {
  series_.clear();
  step_states_.clear();
  first_trials_.clear();
}

}  // namespace insitu
