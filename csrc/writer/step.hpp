// One output step on one rank, from its first put until it is written.
#pragma once

#include "writer/encoding/block_series.hpp"
#include "writer/ranks/transport.hpp"
#include "writer/ranks/variable_agreement.hpp"

namespace insitu {

// A block that is yet to be encoded.
struct QueuedBlock {
  std::string name;
  std::shared_ptr<const Variable> variable;
  Layout layout;
  Index run_step;  // The number of the run's earlier steps that contain the variable.
  Mode mode;
  std::shared_ptr<const ArrayView> values;
};

// This rank's part of the bytes, other than frames, that a variable adds to the run in a step.
struct OverheadBytes {
  Index recurring;  // Every step takes them.
  Index one_time;   // Of attributes and of ADIOS2's files.
};

struct Step {
  double time;
  bool is_lossless;
  LocalVariableMap local_variables = {};
  std::vector<QueuedBlock> queued_blocks = {};
  Index queued_value_count = 0;
  std::vector<QueuedBlock> deferred_blocks = {};  // Their quality depends on the step's other blocks.
  FrameMap scalar_frames = {};
  FrameMap frames = {};
  std::optional<CollectiveError> encoding_error = {};  // The other ranks have yet to learn of it.

  // These are set when the step ends.
  GlobalVariableMap global_variables = {};
  StepHeader header = {};
  std::map<std::string, OverheadBytes> overheads = {};  // Of each variable with a ratio.
  Index streamed_bytes = 0;                             // Of all ranks, if there is no file.
  bool is_partly_written = false;

  // Returns the size of this rank's deferred blocks of the variable `name`.
  Index count_deferred_bytes(const std::string& name) const {
    Index byte_count = 0;
    for (const QueuedBlock& block : deferred_blocks) {
      if (block.name == name) byte_count += block.layout.size() * block.layout.type.size;
    }
    return byte_count;
  }
};

}  // namespace insitu
