// The methods of Writer that take a step from its end to the run, on the caller's thread and on the worker's.
#include "format/container/run_directory.hpp"
#include "writer/writer.hpp"

namespace insitu {
namespace {

std::int64_t hash_frame(const FrameList& frame) {
  return std::int64_t(std::hash<std::string>{}({frame.bytes.begin(), frame.bytes.end()}));
}

bool has_deferred_variables(const Step& step) {
  return std::ranges::any_of(step.global_variables,
                             [](const auto& entry) { return entry.second.descriptor->needs_global_ranges; });
}

}  // namespace

// Sets the members of `step` that depend on other ranks or on earlier steps.
void Writer::agree_on_step(Step& step, bool has_new_variables) {
  if (has_new_variables) {
    previous_global_variables_ = merge_variables(step.local_variables, session_descriptors_, collectives_);
    collectives_.run_collectively([&] {
      if (!collectives_.is_root()) return;
      if (step_count_ == 0) history_.check_attributes("", attributes_json_);
      for (const auto& [name, variable] : previous_global_variables_) {
        if (!session_descriptors_.contains(name))
          history_.check_attributes(name, variable.descriptor->get_attributes_json());
      }
    });
    previous_local_variables_ = step.local_variables;
  }
  step.global_variables = previous_global_variables_;
  add_scalars(step);
  step.header = make_step_header(step);
  for (const auto& [name, variable] : step.global_variables) {
    if (variable.descriptor->ratio > 0) step.overheads[name] = get_overhead_bytes(step, name);
  }
}

// The lowest rank that put a scalar stores it. The other ranks compare the hash of their value with that rank's.
void Writer::add_scalars(Step& step) {
  const int rank = collectives_.backend.rank;
  std::vector<std::string> names;
  std::vector<std::int64_t> hashes;
  for (const auto& [name, variable] : step.global_variables) {
    if (!variable.descriptor->shape.empty()) continue;
    const bool is_owner = variable.first_rank == rank;
    names.push_back(name);
    hashes.push_back(is_owner ? hash_frame(step.scalar_frames.at(name)) : INT64_MIN);
    if (is_owner) step.frames[name] = step.scalar_frames.at(name);
  }
  if (names.empty()) return;
  collectives_.allreduce(hashes, Reduction::max);
  collectives_.run_collectively([&] {
    for (size_t index = 0; index < names.size(); ++index) {
      const auto entry = step.scalar_frames.find(names[index]);
      if (entry == step.scalar_frames.end() || hash_frame(entry->second) == hashes[index]) continue;
      throw_invalid_argument(
          concat("scalar '", names[index], "' has another value on rank ", rank, ": put it on one rank only"));
    }
  });
}

StepHeader Writer::make_step_header(const Step& step) const {
  const bool is_root = collectives_.is_root();
  StepHeader header{step_count_, step.time, {}, {}};
  if (is_root && stores_attributes(step_count_)) header.attributes_json[""] = attributes_json_;
  for (const auto& [name, variable] : step.global_variables) {
    const Index variable_step = get_session_step_count(name);
    header.variable_steps[name] = variable_step;
    if (is_root && stores_attributes(variable_step))
      header.attributes_json[name] = variable.descriptor->get_attributes_json();
  }
  return header;
}

// Writes `step`, or in an asynchronous writer, moves it to `pending_step_`.
void Writer::start_step(std::unique_ptr<Step>& step) {
  const auto encode_and_write = [this, &step = *step] {
    encoder_->begin_encoding(step);
    encoder_->encode_blocks(step);
    write_step(step);
  };
  if (!worker_) {
    encode_and_write();
    commit_step(*step);
    return;
  }
  if (collectives_.backend.size == 1) {
    worker_->start_task(encode_and_write);
  } else {
    encoder_->begin_encoding(*step);
    worker_->start_task([this, &step = *step] { encoder_->encode_blocks(step); });
  }
  pending_step_ = std::move(step);
}

// The worker may call it, so it changes only `step`, `encoder_` and `transport_`'s object.
void Writer::write_step(Step& step) {
  if (worker_ || has_deferred_variables(step)) {
    collectives_.run_collectively([&] {
      if (step.encoding_error) throw *step.encoding_error;
    });
  }
  encoder_->finish_encoding(step);
  if (history_.directory.empty()) {
    for (const auto& [name, frames] : step.frames) step.streamed_bytes += std::ssize(frames.bytes);
    collectives_.allreduce({&step.streamed_bytes, 1}, Reduction::sum);
  }
  step.is_partly_written = true;
  collectives_.run_collectively([&] { transport_->write_step(step.header, std::move(step.frames)); });
  step.is_partly_written = false;
}

void Writer::wait_for_worker() const {
  worker_->wait_for_task([&] {
    // This lets the binding run its signal handlers. The worker then sees the interrupt, if it waits for a reader.
    try {
      collectives_.backend.check_interrupt();
    } catch (const CollectiveError&) {
    }
  });
}

// Returns the error of the pending step, if there is such a step and it is left out of the run.
std::optional<CollectiveError> Writer::complete_pending_step() {
  if (!pending_step_) return std::nullopt;
  if (worker_) wait_for_worker();
  const std::unique_ptr<Step> step = std::move(pending_step_);
  try {
    if (!worker_) throw std::runtime_error("the program is exiting");
    worker_->rethrow_task_error();
    if (collectives_.allreduce_timed_out) throw std::runtime_error("a rank waited longer than the writer's timeout");
    if (collectives_.backend.size > 1) write_step(*step);
  } catch (const std::exception& exception) {
    discard_step(step.get());
    const CollectiveError error = CollectiveError::from_exception(exception);
    return CollectiveError(error.python_type, concat("the earlier step at time ", format_double(step->time),
                                                     " was not written: ", error.what()));
  }
  commit_step(*step);
  return std::nullopt;
}

void Writer::commit_step(const Step& step) {
  ++step_count_;
  for (const auto& [name, variable] : step.global_variables) {
    ++variable_step_counts_[name];
    session_descriptors_.try_emplace(name, variable.descriptor);
  }
  if (history_.directory.empty()) known_byte_count_ = known_byte_count_.value_or(0) + step.streamed_bytes;
  encoder_->commit_step(step);
  report_repeated_time(step.time);
}

// Forgets a failed step. `step` is null if none was open.
void Writer::discard_step(const Step* step) {
  std::erase_if(variables_, [&](const auto& entry) { return !variable_step_counts_.contains(entry.first); });
  previous_local_variables_.reset();
  encoder_->discard_step();
  if (!step || !step->is_partly_written) return;
  transport_.reset();  // This leaves the step unfinished, so readers ignore it.
  directory_.reset();
  release_resources();
}

void Writer::report_repeated_time(double time) {
  if (!step_merger_ || !step_merger_->add_step(time)) return;
  step_merger_.reset();
  const Index session_index = parse_name_number(history_.directory.filename(), kSessionPrefix).value();
  collectives_.backend.log_warning(
      concat(path_.string(), " already has a step at time ", format_double(time),
             ". The values that this writer repeats are now hidden: read them with session=", session_index - 1));
}

}  // namespace insitu
