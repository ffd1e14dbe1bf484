// The file `step_index`, which has an entry for each step that is large or has many blocks. See docs/format.md.
#pragma once

#include "core/layout.hpp"

namespace insitu {

// The writer omits an entry that would enlarge its step by more than 1%, unless the step has many blocks.
constexpr Index kMinDataBytesPerIndexByte = 100;
constexpr Index kMinIndexedStepBytes = 8 << 10;

constexpr size_t kFingerprintedBytes = 16;
// Returns the checksum of the last kFingerprintedBytes of `packets`, XORed with their first `header_checksum`.
std::uint32_t compute_fingerprint(std::uint32_t header_checksum, ByteSpan packets);

struct ByteRange {
  Index offset = 0;
  Index size = 0;
};

// One variable at one step. The ranges are chunks of the file `block_index`.
struct IndexedVariable {
  std::string name;
  Index variable_step;  // The number of earlier steps of the session that have this variable.
  Index stored_bytes;   // Of the bodies of its packets.
  ByteRange decomposition;
  ByteRange summary;
  Index page_table_size;  // The page table follows the summary. It is absent if all ranks wrote.
};

struct IndexedStep {
  Index step;  // In its session.
  double time;
  bool is_parallel;           // Whether all ranks wrote. md.idx then gives the location of each rank's packets.
  ByteRange packets;          // In data.0. If `is_parallel`, the offset is 0 and the size is that of rank 0's.
  std::uint32_t fingerprint;  // It tells these packets from another run's. See compute_fingerprint.
  Indices attribute_offsets;  // Of each packet header with attributes, from the first header.
  std::vector<IndexedVariable> variables;

  Bytes serialize() const;
  // Returns the entries of `file` up to the first that is corrupt or truncated, and the number of bytes in them.
  static std::pair<std::vector<IndexedStep>, size_t> read_all(ByteSpan file);
};

}  // namespace insitu
