// Appends each finished step to a session's index, on rank 0. See docs/format.md.
#pragma once

#include "format/container/packet.hpp"
#include "format/index/block_index.hpp"
#include "format/index/step_index.hpp"
#include "writer/session/output_file.hpp"

namespace insitu {

// All blocks of one variable at one step.
struct VariableContents {
  Index variable_step = 0;
  Index stored_bytes = 0;
  StepSummary summary;
  std::optional<Decomposition> decomposition;  // If all ranks write, it is empty unless it has changed.
  // For each of its packets that has a body, in order. It is not used if all ranks write.
  std::vector<std::vector<FrameLocation>> packet_locations;
};

struct StepContents {
  Index session_step;
  double time;
  std::map<std::string, VariableContents> variables = {};
};

// The data files hold all that the index does, so a failure to write the index only ends it, and fails no step.
class IndexWriter {
 public:
  // `parallel_rank_count` is the number of ranks that write to the files, or 0 if rank 0 writes for all.
  IndexWriter(Path directory, int parallel_rank_count, Compressor& compressor)
      : directory_(std::move(directory)), parallel_rank_count_(parallel_rank_count), compressor_(compressor) {}

  // `step` must be in the data files. If all ranks write, `root_packets` are the bytes that rank 0 wrote.
  void add_step(StepContents step, ByteSpan root_packets);

 private:
  struct LatestDecomposition {
    Decomposition decomposition;
    ByteRange chunk = {};  // Its size is 0 until it is written.
  };

  bool has_many_blocks(const StepContents& step) const;
  // Indexes `step` unless that takes over `max_bytes`. Its packets are among `bytes`, which start at `file_offset`.
  void write_step(const StepContents& step, ByteSpan bytes, Index file_offset, Index max_bytes);

  Path directory_;
  int parallel_rank_count_;
  Compressor& compressor_;
  std::map<std::string, LatestDecomposition> decompositions_;
  std::optional<OutputFile> step_file_;  // The files are created with the first entry.
  std::optional<OutputFile> block_file_;
  Index step_file_size_ = 0;
  Index block_file_size_ = 0;
  Index scanned_size_ = 0;  // Of data.0.
  bool has_failed_ = false;
};

}  // namespace insitu
