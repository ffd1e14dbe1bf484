#include "writer/writer.hpp"

#include <cmath>
#include <utility>

#include "format/container/run_directory.hpp"
#include "writer/session/free_space.hpp"

namespace insitu {
namespace {

// A stream reader would mistake an existing file at `path` for the stream's run.
void check_path_unused(const Path& path) {
  if (std::filesystem::exists(path))
    throw CollectiveError("FileExistsError", path.string() + " exists: a stream with no file needs another name");
}

}  // namespace

Writer::Writer(Backend& backend, const Path& path, OptionMap options,
               const std::optional<CollectiveError>& binding_error)
    : collectives_(backend) {
  RunOptions run_options;
  collectives_.run_collectively([&] {
    if (binding_error) throw *binding_error;
    if (path.empty()) throw_invalid_argument("the path is empty");
    path_ = std::filesystem::absolute(path);
    if (!path_.has_filename()) path_ = path_.parent_path();
    run_options = extract_run_options(options);
    collectives_.timeout_seconds = run_options.timeout_seconds;
    default_options_.parse(options);
    encoder_.emplace(collectives_, run_options.thread_count);
    if (run_options.is_asynchronous) worker_.emplace();
  });
  const std::string local_target = path_.string() + (run_options.has_stream ? " with SST" : "") +
                                   (run_options.is_asynchronous ? " with asynchronous" : "");
  const Bytes root_bytes = collectives_.broadcast({local_target.begin(), local_target.end()});
  const std::string root_target(root_bytes.begin(), root_bytes.end());
  collectives_.run_collectively([&] {
    if (root_target != local_target)
      throw_invalid_argument("the ranks give different paths: " + root_target + " and " + local_target);
  });
  open_session(run_options);
}

// If this throws, the members' destructors close the engine and then restore the previous contents of `path_`.
void Writer::open_session(const RunOptions& run_options) {
  const FileSizeSignalGuard signal_guard;
  collectives_.run_collectively([&] {
    if (!collectives_.is_root()) return;
    check_parent_directory(path_);
    if (!run_options.has_file) {
      check_path_unused(path_);
      return;
    }
    directory_ = std::make_unique<SessionDirectory>(path_, run_options.open_mode);
    history_ = SessionHistory::read(path_, directory_->get_path(), collectives_.backend);
    if (!history_.earlier_times.empty()) step_merger_.emplace(std::move(history_.earlier_times));
  });
  const Bytes serialized_history = collectives_.broadcast(history_.serialize());
  if (!collectives_.is_root()) history_ = SessionHistory::deserialize(serialized_history);
  collectives_.run_collectively(
      [&] { transport_ = std::make_unique<Transport>(path_, history_.directory, run_options, collectives_); });
  collectives_.run_collectively([&] { transport_->create_marker(); });
  if (directory_) directory_->commit();
}

void Writer::set_attributes(const Attributes& attributes) {
  const std::string json = serialize_attributes(attributes);
  if ((step_count_ > 0 || pending_step_) && json != attributes_json_)
    throw_invalid_argument("the run's attributes must be set before its first step ends");
  attributes_json_ = json;
}

void Writer::check_open() const {
  if (!is_closed()) return;
  std::string message = "the writer of " + path_.string() + " is closed";
  if (collectives_.allreduce_timed_out)
    message += ", since a failing rank waited longer than the timeout for the others";
  throw_invalid_argument(message);
}

void Writer::check_can_begin_step() const {
  check_open();
  if (open_step_) throw_invalid_argument("a step is already open: steps cannot be nested");
}

void Writer::begin_step(std::optional<double> time, bool is_lossless) {
  check_can_begin_step();
  if (time && !std::isfinite(*time))
    throw_invalid_argument("time must be a finite number, not " + format_double(*time));
  const double default_time = history_.default_first_time + step_count_ + bool(pending_step_);
  open_step_.reset(new Step{time.value_or(default_time), is_lossless});
}

// Returns the number of this session's steps that contain the variable `name`.
Index Writer::get_session_step_count(const std::string& name) const {
  return variable_step_counts_.contains(name) ? variable_step_counts_.at(name) : 0;
}

// Returns the number of steps of all sessions that contain the variable `name`, including the pending step.
Index Writer::get_run_step_count(const std::string& name) const {
  const Index earlier_count = history_.variables.contains(name) ? history_.variables.at(name).step_count : 0;
  const bool is_pending = pending_step_ && pending_step_->global_variables.contains(name);
  return earlier_count + get_session_step_count(name) + is_pending;
}

// Exchanges the ranks' statuses, completes the pending step, and closes the transport if any rank closes. Returns the
// status of all ranks, whose error is the pending step's if there is no other.
RankStatus Writer::synchronize_ranks(const RankStatus& local_status) {
  RankStatus status;
  try {
    status = collectives_.allreduce_status(local_status);
    if (local_status.error) status.error = local_status.error;
  } catch (const std::exception& error) {
    collectives_.allreduce_timed_out = true;
    status.error = CollectiveError::from_exception(error);
  }
  const std::optional<CollectiveError> pending_error = complete_pending_step();
  if (pending_error && status.error) collectives_.backend.log_warning(pending_error->what());
  if (!status.error) status.error = pending_error;
  if (!is_closed() && (status.is_closing || collectives_.allreduce_timed_out)) close_transport();
  return status;
}

void Writer::end_step(const std::optional<CollectiveError>& binding_error) {
  check_open();
  const FileSizeSignalGuard signal_guard;
  std::unique_ptr<Step> step = std::move(open_step_);
  std::optional<CollectiveError> local_error = binding_error;
  if (!local_error && !step) local_error.emplace("ValueError", "no step is open");
  if (!local_error && !worker_) {
    encoder_->encode_queued_blocks(*step);
    local_error = step->encoding_error;
  }
  try {
    const bool has_new_variables = !step || previous_local_variables_ != step->local_variables;
    const RankStatus status =
        synchronize_ranks({.error = local_error, .is_ending_step = true, .has_new_variables = has_new_variables});
    if (status.error) throw *status.error;
    if (status.is_closing) throw std::runtime_error("another rank closed the writer while this one was in a step");
    agree_on_step(*step, status.has_new_variables);
    start_step(step);
  } catch (...) {
    discard_step(step.get());
    if (collectives_.allreduce_timed_out && !is_closed()) close_transport();
    throw;
  }
}

void Writer::close(const std::optional<CollectiveError>& binding_error) {
  if (is_closed()) return;
  const FileSizeSignalGuard signal_guard;
  const RankStatus status = synchronize_ranks({.error = binding_error, .is_closing = true});
  if (status.error) throw *status.error;
  if (status.is_ending_step) throw std::runtime_error("this rank closed the writer while another was in a step");
}

void Writer::close_transport() {
  const std::unique_ptr<SessionDirectory> directory = std::move(directory_);  // Unlocks after the engine has closed.
  std::unique_ptr<Transport> transport = std::move(transport_);
  release_resources();
  transport->close();
  transport.reset();
  if (!collectives_.is_root()) return;
  known_byte_count_ = get_bytes_written();
  encoder_->report_exceeded_budgets();
}

// Frees the memory and the thread that only an open writer needs.
void Writer::release_resources() {
  worker_.reset();
  open_step_.reset();
  encoder_->discard_step();
  capturer_ = {};
}

Index Writer::get_bytes_written() const {
  if (known_byte_count_) return *known_byte_count_;
  Index byte_count = 0;
  std::error_code error;  // A stream has no directory, and closing removes a file.
  for (const auto& entry : std::filesystem::directory_iterator(history_.directory, error)) {
    const std::uintmax_t size = entry.file_size(error);
    if (!error) byte_count += size;
  }
  return byte_count;
}

}  // namespace insitu
