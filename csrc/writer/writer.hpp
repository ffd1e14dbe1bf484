// The writer that the Python, C, C++ and Fortran bindings share. docs/writing.md describes its behaviour.
#pragma once

#include "format/container/session_history.hpp"
#include "format/container/step_merger.hpp"
#include "writer/encoding/block_capture.hpp"
#include "writer/encoding/step_encoder.hpp"
#include "writer/encoding/worker_thread.hpp"
#include "writer/session/session_directory.hpp"

namespace insitu {

// One block of a variable, with its axes in the caller's order.
struct PutRequest {
  std::string name;
  ScalarType type;
  ArrayView values;  // Empty strides mean that it is contiguous.
  Indices count;
  std::optional<Indices> shape;
  std::optional<Indices> start;
  bool is_lossless;
  OptionMap options;
  std::optional<Attributes> attributes;
};

// The constructor, `end_step` and `close` are collective. Each throws on every rank if any rank passes a
// `binding_error`, which is an error that occurred in the binding or in the caller.
//
// In an asynchronous writer, `end_step` leaves its step pending: a worker thread encodes it, and with one rank also
// writes it. The next `end_step` or `close` completes it. Only the caller's thread communicates.
class Writer {
 public:
  Writer(Backend& backend, const Path& path, OptionMap options, const std::optional<CollectiveError>& binding_error);

  // Sets the run's attributes. Throws if they change after the first step.
  void set_attributes(const Attributes& attributes);
  // `time` defaults to the step's index in the run. If `is_lossless`, every block of the step is stored bit for bit.
  void begin_step(std::optional<double> time, bool is_lossless);
  // Encodes or copies the block, so the caller may modify it afterwards.
  void put(PutRequest request);
  // Returns the fill value of the variable `name`. `options` and `attributes` apply only before its first put.
  double get_fill_value(const std::string& name, const OptionMap& options,
                        const std::optional<Attributes>& attributes) const;
  void end_step(const std::optional<CollectiveError>& binding_error);
  void close(const std::optional<CollectiveError>& binding_error);

  // Returns the size of this session's files, or without files, of the frames that all ranks have streamed.
  Index get_bytes_written() const;
  bool is_closed() const { return !transport_; }
  bool is_asynchronous() const { return worker_.has_value(); }
  // Throws if the writer is closed or a step is open.
  void check_can_begin_step() const;
  // Waits until the worker thread is idle, and ends it. It is not collective, and gives up a pending step.
  void stop_worker() { worker_.reset(); }

 private:
  // Defined in put.cpp.
  std::shared_ptr<const Variable> get_or_create_variable(const PutRequest& request);
  void add_block(PutRequest& request);
  void encode_or_queue_block(QueuedBlock block);

  // Defined in step_pipeline.cpp. The first five are collective.
  void agree_on_step(Step& step, bool has_new_variables);
  void add_scalars(Step& step);
  void start_step(std::unique_ptr<Step>& step);
  void write_step(Step& step);
  std::optional<CollectiveError> complete_pending_step();
  void wait_for_worker() const;
  void commit_step(const Step& step);
  void discard_step(const Step* step);
  StepHeader make_step_header(const Step& step) const;
  void report_repeated_time(double time);

  // Defined in overhead.cpp.
  OverheadBytes get_overhead_bytes(const Step& step, const std::string& name) const;

  void check_open() const;
  Index get_session_step_count(const std::string& name) const;
  Index get_run_step_count(const std::string& name) const;
  void open_session(const RunOptions& run_options);
  RankStatus synchronize_ranks(const RankStatus& local_status);
  void close_transport();
  void release_resources();

  Collectives collectives_;
  Path path_;
  VariableOptions default_options_;
  std::string attributes_json_;
  SessionHistory history_;
  std::unique_ptr<SessionDirectory> directory_;  // Set on rank 0 while the writer is open.
  std::optional<StepMerger> step_merger_;        // Set on rank 0 until a step repeats an earlier session's time.
  std::unique_ptr<Transport> transport_;
  std::map<std::string, std::shared_ptr<const Variable>> variables_;  // Those that this rank has put.
  std::optional<Index> known_byte_count_;              // Set for a stream without files, and on rank 0 after closing.
  Index step_count_ = 0;                               // The steps that this session has written.
  std::map<std::string, Index> variable_step_counts_;  // The same, for each variable.
  DescriptorMap session_descriptors_;                  // Of every variable that was written.
  // Of the latest step that ended, unless it failed.
  std::optional<LocalVariableMap> previous_local_variables_;
  GlobalVariableMap previous_global_variables_;
  BlockCapturer capturer_;
  std::optional<StepEncoder> encoder_;
  std::unique_ptr<Step> open_step_;
  std::unique_ptr<Step> pending_step_;  // The worker has it, `encoder_` and `transport_` until wait_for_worker returns.
  std::optional<WorkerThread>
      worker_;  // It comes last, so that it stops before the members that it uses are destroyed.
};

}  // namespace insitu
