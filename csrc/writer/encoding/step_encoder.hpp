// Encodes the blocks of each step, and holds all that one step's encoding passes on to the next.
//
// A step takes begin_encoding, encode_blocks and finish_encoding, and then commit_step or discard_step. Most of the
// work is in encode_blocks, which does not communicate, so another thread may run it. No two calls may overlap.
#pragma once

#include "writer/step.hpp"

namespace insitu {

class StepEncoder {
 public:
  StepEncoder(Collectives& collectives, int thread_count) : collectives_(collectives), thread_count_(thread_count) {}

  // Encodes `block`, which is not deferred, into the frames of `step`.
  void encode_block(const QueuedBlock& block, Step& step);
  // Encodes and releases the queued blocks of `step`. A failure sets its `encoding_error`.
  void encode_queued_blocks(Step& step);

  // Collective. Finds the global ranges that the deferred blocks of `step` need.
  void begin_encoding(const Step& step);
  // Encodes the queued and the deferred blocks of `step`. A failure sets its `encoding_error`.
  void encode_blocks(Step& step);
  // Collective. Completes the frames of `step`, whose `encoding_error` must be empty on every rank.
  void finish_encoding(Step& step);

  // Keeps the history of the blocks of `step`, which is now in the run.
  void commit_step(const Step& step);
  // Deletes the history of all blocks, since no record may be predicted from a step that the reader never receives.
  void discard_step();

  // Logs a warning for each variable whose steps were too few to repay its one-time bytes.
  void report_exceeded_budgets() const;
  int get_thread_count() const { return thread_count_; }

 private:
  // It is equal on all ranks.
  struct SharedState {
    std::vector<FieldRanges> ranges = {};  // At the variable's latest step, by field index.
    double ratio = 0;
    double unused_bytes = 0;             // Of the budgets of its earlier steps. Negative while one-time bytes are owed.
    double psnr = TargetPsnr::kDefault;  // Where the next RatioSearch starts.
  };

  // This rank's blocks of a variable with a ratio, encoded at one quality.
  struct Trial {
    std::vector<BlockSeries> series;
    FrameList frames;
    Index stored_bytes;
  };

  using BlockList = std::vector<const QueuedBlock*>;

  BlockSeries& get_or_create_series(const QueuedBlock& block);
  std::vector<FrameList> encode_in_parallel(const BlockList& blocks, const std::vector<BlockSeries*>& series,
                                            const std::optional<Mode>& trial_mode);
  void encode_into_step(const BlockList& blocks, Step& step);
  BlockEncoder::GlobalRanges get_global_ranges(const QueuedBlock& block) const;
  void reduce_ranges(const Step& step, bool of_deferred_variables);

  // Defined in byte_budget.cpp.
  Trial encode_trial(const Step& step, const std::string& name, const Mode& mode);
  void encode_within_budget(Step& step, const std::string& name);

  Collectives& collectives_;
  int thread_count_;
  std::map<std::string, std::map<BlockBox, BlockSeries>> series_;
  std::map<std::string, SharedState> committed_states_;
  std::map<std::string, SharedState> step_states_;  // They replace `committed_states_` if the step is written.
  std::map<std::string, Trial> first_trials_;       // At the PSNR of `step_states_`.
};

}  // namespace insitu
