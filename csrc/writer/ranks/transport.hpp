// Writes each step's frames to the run. All ranks write in parallel if ADIOS2 has MPI and there is no stream.
// Otherwise they send their frames to rank 0.
#pragma once

#include "writer/encoding/frame_list.hpp"
#include "writer/ranks/collectives.hpp"
#include "writer/run_options.hpp"
#include "writer/session/step_reduction.hpp"

namespace insitu {

struct StepHeader {
  std::int64_t session_step;
  double time;
  // For each variable of the step, the number of the session's earlier steps that contain it.
  std::map<std::string, std::int64_t> variable_steps;
  // Set on rank 0. The keys are variable names, and the empty key holds the run's attributes.
  std::map<std::string, std::string> attributes_json;
};

// Returns whether attributes are stored with the step `step_index` of a variable or of the session. Several steps
// store them, so that they survive the corruption of one.
bool stores_attributes(std::int64_t step_index);

// Every method is collective.
class Transport {
 public:
  Transport(const Path& run_path, const Path& session_directory, const RunOptions& options, Collectives& collectives);
  ~Transport();

  // Marks the directory as a run. Call it after every rank has opened, because ADIOS2 empties the directory.
  void create_marker();
  void write_step(const StepHeader& header, FrameMap frames);
  void close();

  // These two are local. Only rank 0 knows whether small steps share an ADIOS2 step.
  bool is_parallel() const { return is_parallel_; }
  bool coalesces_steps() const { return coalesces_steps_; }

 private:
  void close_engines();
  void discard_file_engine();
  Bytes make_packets(const StepHeader& header, FrameMap frames, bool is_first_batch, StepContents& contents) const;
  void write_parallel_step(const StepHeader& header, FrameMap frames);
  void write_gathered_step(const StepHeader& header, FrameMap frames);

  Path directory_;  // Empty if there is no file.
  Collectives& collectives_;
  bool is_parallel_;
  bool coalesces_steps_ = false;
  bool has_steps_ = false;
  bool is_closed_ = false;
  std::vector<std::unique_ptr<Engine>> engines_;  // The file's engine comes before the stream's.
  std::optional<IndexWriter> index_writer_;       // Set on rank 0 if there is a file.
  StepReducer step_reducer_{collectives_};
  int marker_descriptor_ = -1;  // Locked while the writer runs, so that a stream reader can detect a crash.
};

}  // namespace insitu
