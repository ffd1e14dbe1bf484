// The chunks of the file `block_index`, which lead from a box to the frames of its blocks. Each chunk ends with its
// checksum. The functions that read one throw CorruptRecordError. See docs/format.md.
#pragma once

#include <functional>

#include "format/container/frame.hpp"
#include "format/index/step_summary.hpp"

namespace insitu {

// The blocks of a variable, in the order in which they were written. Steps with equal blocks share one chunk.
struct Decomposition {
  Layout layout;  // Of the first block.
  Indices boxes;  // For each block, its start and then its count.
  Indices ranks;  // For each block, the rank that wrote it to a data file.

  bool operator==(const Decomposition&) const = default;
  Bytes serialize(Compressor& compressor) const;
  static Decomposition deserialize(ByteSpan chunk, const std::function<Bytes(ByteSpan)>& decompress);
  // Returns each block's start and then its stop.
  Indices get_limits() const;
};

// Returns the numbers of the blocks that overlap the box from `start` to `stop`, and the number of its values in them.
// `limits` holds each of the `block_count` blocks' start and then its stop.
std::pair<Indices, Index> find_overlapping_blocks(const Index* limits, Index block_count, const Indices& start,
                                                  const Indices& stop);

Bytes serialize_summary(const StepSummary& summary);
StepSummary deserialize_summary(ByteSpan chunk);

// A page holds the `locations` of the blocks of one packet, whose offsets are from `body_offset` in the data file.
Bytes serialize_page(const std::vector<FrameLocation>& locations, Index body_offset);
// Returns the locations with their offsets in the data file.
std::vector<FrameLocation> deserialize_page(ByteSpan chunk);

// A page table precedes the pages of one variable at one step.
struct PageTable {
  Indices block_counts;
  Indices page_sizes;

  Bytes serialize() const;
  static PageTable deserialize(ByteSpan chunk);
};

}  // namespace insitu
