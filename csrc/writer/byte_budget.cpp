// The methods of StepEncoder that keep a variable within its ratio.
#include <cmath>
#include <utility>

#include "codec/ratio_search.hpp"
#include "writer/encoding/step_encoder.hpp"

namespace insitu {
namespace {

std::vector<const QueuedBlock*> list_deferred_blocks(const Step& step, const std::string& name) {
  std::vector<const QueuedBlock*> blocks;
  for (const QueuedBlock& block : step.deferred_blocks) {
    if (block.name == name) blocks.push_back(&block);
  }
  return blocks;
}

}  // namespace

// Encodes this rank's deferred blocks of the variable `name` in `mode`, with copies of their series.
StepEncoder::Trial StepEncoder::encode_trial(const Step& step, const std::string& name, const Mode& mode) {
  const BlockList blocks = list_deferred_blocks(step, name);
  Trial trial{};
  for (const QueuedBlock* block : blocks) trial.series.push_back(get_or_create_series(*block));
  std::vector<BlockSeries*> series;
  for (BlockSeries& block_series : trial.series) series.push_back(&block_series);
  for (FrameList& frames : encode_in_parallel(blocks, series, mode)) trial.frames.append(std::move(frames));
  trial.stored_bytes = get_packed_size(trial.frames, collectives_.backend);
  return trial;
}

// All blocks get one PSNR against the global range, so the bytes go to the blocks that hold the detail.
void StepEncoder::encode_within_budget(Step& step, const std::string& name) {
  SharedState& state = step_states_.at(name);
  auto first_trial = first_trials_.extract(name);
  const OverheadBytes overhead = step.overheads.at(name);
  std::int64_t totals[] = {step.count_deferred_bytes(name), overhead.recurring, overhead.one_time};
  collectives_.allreduce(totals, Reduction::sum);
  const auto [raw_bytes, recurring_bytes, one_time_bytes] = totals;
  if (raw_bytes == 0) return;

  Trial latest{};
  Trial kept{};
  const auto get_trial_size = [&](const Mode& mode) {
    latest = {};
    if (first_trial) {
      latest = std::move(std::exchange(first_trial, {}).mapped());
    } else {
      collectives_.run_collectively([&] { latest = encode_trial(step, name, mode); });
    }
    std::int64_t byte_count[] = {latest.stored_bytes};
    collectives_.allreduce(byte_count, Reduction::sum);
    return byte_count[0];
  };
  const double step_budget = raw_bytes / state.ratio - recurring_bytes - get_max_index_bytes(raw_bytes / state.ratio);
  const double available_bytes = state.unused_bytes + step_budget - one_time_bytes;
  // One-time bytes that would take most of a step's budget are repaid by later steps, with half of each one's budget.
  const Index budget = available_bytes >= step_budget / 4 ? available_bytes : step_budget / 2;
  const RatioSearch search{get_trial_size, [&] { kept = std::move(latest); }};
  Index byte_count = search.run(budget, state.psnr);
  if (byte_count > std::max<double>(budget, step_budget)) {
    const Index min_bytes = byte_count + recurring_bytes;
    throw_invalid_argument(concat("variable '", name, "': ratio=", state.ratio, " allows ",
                                  Index(raw_bytes / state.ratio),
                                  " bytes a step, but its headers and masks alone take ", min_bytes,
                                  ": give a ratio below ", std::floor(10.0 * raw_bytes / min_bytes) / 10));
  }
  if (byte_count > budget) byte_count = search.run(byte_count, state.psnr);
  state.unused_bytes = available_bytes - byte_count;
  const BlockList blocks = list_deferred_blocks(step, name);
  for (size_t index = 0; index < blocks.size(); ++index)
    get_or_create_series(*blocks[index]) = std::move(kept.series[index]);
  if (!blocks.empty()) step.frames[name].append(std::move(kept.frames));
}

void StepEncoder::report_exceeded_budgets() const {
  for (const auto& [name, state] : committed_states_) {
    if (state.unused_bytes >= 0) continue;
    collectives_.backend.log_warning(
        concat("variable '", name, "' exceeds ratio=", state.ratio, " by up to ", Index(std::ceil(-state.unused_bytes)),
               " bytes: it has too few steps to make up for the attributes and file headers"));
  }
}

}  // namespace insitu
