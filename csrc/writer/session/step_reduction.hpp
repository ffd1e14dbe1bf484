// Combines the ranks' parts of a step for the index, where every rank writes its own packets.
#pragma once

#include "writer/ranks/collectives.hpp"
#include "writer/session/index_writer.hpp"

namespace insitu {

class StepReducer {
 public:
  explicit StepReducer(Collectives& collectives) : collectives_(collectives) {}

  // Collective. Replaces this rank's `step`, which must list the variables of all ranks, with that of all ranks.
  // It takes four reductions of a few numbers for each field. Blocks are gathered only if a rank's have changed.
  void reduce_step(StepContents& step);

 private:
  // `only_rank` is set if one rank has all blocks, as for a scalar. No other rank then takes part.
  void gather_decomposition(VariableContents& variable, std::optional<int> only_rank);
  void reduce_summaries(StepContents& step);

  Collectives& collectives_;
  std::map<std::string, std::optional<Decomposition>> local_decompositions_;  // At each variable's latest step.
};

}  // namespace insitu
