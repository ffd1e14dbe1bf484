// The frames of some blocks of one variable at one step, with what the index stores about them.
#pragma once

#include "core/missing_values.hpp"
#include "format/compressor.hpp"
#include "format/index/step_summary.hpp"

namespace insitu {

struct FrameList {
  Bytes bytes;                   // One frame for each block, and no bundle.
  std::optional<Layout> layout;  // Of the first block.
  Indices boxes;                 // For each block, its start and then its count.
  StepSummary summary;

  Index get_block_count() const { return summary.sums[StepSummary::kBlocks]; }
  // Moves the blocks of `other` to the end.
  void append(FrameList other);

  // These convert to and from a message between ranks.
  void write(ByteWriter& out) const;
  static FrameList read(ByteReader& in);
};

using FrameMap = std::map<std::string, FrameList>;  // By variable name.

// Returns the list of one `record`, whose missing values `rule` defines. `compress` is as in make_frame.
FrameList make_frame_list(ByteSpan record, const MissingRule& rule, bool compress, Compressor& compressor);

// Returns the bytes that `frames` take in a run, apart from one packet header and get_max_index_bytes.
Index get_packed_size(const FrameList& frames, Compressor& compressor);

// Returns the bytes to reserve for the index, if a variable may take `step_bytes` in a step over all ranks.
Index get_max_index_bytes(double step_bytes);

}  // namespace insitu
