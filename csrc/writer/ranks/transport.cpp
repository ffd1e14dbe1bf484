#include "writer/ranks/transport.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <utility>

#include "format/container/frame.hpp"
#include "format/container/packet.hpp"
#include "format/container/run_directory.hpp"
#include "format/record.hpp"
#include "writer/session/coalescing_engine.hpp"
#include "writer/session/engine_parameters.hpp"
#include "writer/session/free_space.hpp"
#include "writer/sst/relay_client.hpp"

namespace insitu {
namespace {

constexpr size_t kBatchBytes = 8 << 20;  // Rank 0 buffers at most this much, plus one rank's frames.
constexpr size_t kMaxMetadataBytes = 4096;
constexpr off_t kActiveFlagOffset = 39;  // In md.idx.

size_t count_bytes(const FrameMap& frames) {
  size_t byte_count = 0;
  for (const auto& [name, list] : frames) byte_count += list.bytes.size();
  return byte_count;
}

Bytes serialize_frames(const FrameMap& frames) {
  ByteWriter writer;
  for (const auto& [name, list] : frames) {
    writer.write_string(name);
    list.write(writer);
  }
  return std::move(writer.bytes);
}

void append_serialized_frames(ByteSpan message, FrameMap& frames) {
  for (ByteReader reader{message}; !reader.remaining.empty();) {
    FrameList& list = frames[reader.read_string()];
    list.append(FrameList::read(reader));
  }
}

// Adds the blocks of `frames`, whose packets have `bodies`, to `variable`.
void add_blocks(const FrameList& frames, const std::vector<PacketBody>& bodies, VariableContents& variable) {
  if (!frames.layout) return;
  if (!variable.decomposition) variable.decomposition = {*frames.layout, {}, {}};
  Decomposition& decomposition = *variable.decomposition;
  decomposition.boxes.insert(decomposition.boxes.end(), frames.boxes.begin(), frames.boxes.end());
  decomposition.ranks.resize(decomposition.ranks.size() + frames.get_block_count());
  variable.summary.merge(frames.summary);
  for (const PacketBody& body : bodies) {
    variable.stored_bytes += std::ssize(body.bytes);
    variable.packet_locations.push_back(body.locations);
  }
}

// Marks a BP5 directory as not closed. Returns whether the write succeeded.
bool set_active_flag(const Path& directory) {
  const int descriptor = ::open((directory / "md.idx").c_str(), O_WRONLY | O_CLOEXEC);
  if (descriptor < 0) return false;
  const bool is_written = pwrite(descriptor, "\1", 1, kActiveFlagOffset) == 1;
  ::close(descriptor);
  return is_written;
}

}  // namespace

bool stores_attributes(std::int64_t step_index) { return step_index <= 1 || step_index == kKeyframeInterval; }

Transport::Transport(const Path& run_path, const Path& session_directory, const RunOptions& options,
                     Collectives& collectives)
    : directory_(options.has_file ? session_directory : Path{}),
      collectives_(collectives),
      is_parallel_(collectives.backend.size > 1 && collectives.backend.supports_parallel_io && !options.has_stream) {
  Backend& backend = collectives.backend;
  if (!is_parallel_ && !collectives.is_root()) return;
  if (is_parallel_) check_free_space(directory_, kMaxMetadataBytes, collectives);
  if (options.has_stream)
    engines_.push_back(std::make_unique<RelayClient>(run_path, options.engine_parameters, !options.has_file, backend));
  if (!options.has_file) return;
  const OptionMap parameters = get_file_parameters(options.engine_parameters, backend);
  std::unique_ptr<Engine> engine = backend.open_engine(directory_, "BP5", parameters, is_parallel_);
  // Engine parameters such as StripeSize change the offsets at which ADIOS2 writes.
  coalesces_steps_ = !is_parallel_ && options.engine_parameters.empty();
  if (coalesces_steps_) engine = std::make_unique<CoalescingEngine>(std::move(engine), directory_);
  engines_.insert(engines_.begin(), std::move(engine));
  if (collectives.is_root()) index_writer_.emplace(directory_, is_parallel_ ? backend.size : 0, backend);
}

void Transport::create_marker() {
  if (!collectives_.is_root() || directory_.empty()) return;
  const Path marker_path = directory_ / (kMarkerPrefix + std::to_string(kFormatVersion));
  marker_descriptor_ = ::open(marker_path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
  if (marker_descriptor_ < 0)
    throw std::system_error(errno, std::generic_category(), "cannot write " + marker_path.string());
  flock(marker_descriptor_, LOCK_EX);  // The result is ignored, because some file systems have no locks.
}

// The destructor of an unclosed BP5 engine clears the active flag, and aborts the process if that write fails. In
// parallel it is collective. Where it is therefore unsafe, the engine is leaked.
void Transport::discard_file_engine() {
  const bool is_destructor_safe =
      is_parallel_ ? !collectives_.allreduce_timed_out && has_steps_ : set_active_flag(directory_);
  if (!is_destructor_safe) static_cast<void>(engines_.front().release());
  engines_.front().reset();
  if (collectives_.is_root()) set_active_flag(directory_);  // A stream reader must not treat the run as complete.
}

Transport::~Transport() {
  if (!directory_.empty() && !engines_.empty() && !is_closed_) discard_file_engine();
  if (marker_descriptor_ >= 0) ::close(marker_descriptor_);
}

// Returns the packets of `frames`, and adds their blocks to `contents`.
Bytes Transport::make_packets(const StepHeader& header, FrameMap frames, bool is_first_batch,
                              StepContents& contents) const {
  const bool writes_metadata = is_first_batch && collectives_.is_root();
  const std::int64_t variable_count = std::ssize(header.variable_steps);
  ByteWriter writer;
  const auto add_packets = [&](const std::string& name, std::int64_t variable_step, std::vector<PacketBody> bodies) {
    const bool has_attributes = writes_metadata && header.attributes_json.contains(name);
    std::string attributes = has_attributes ? header.attributes_json.at(name) : "";
    const bool marks_empty_step = writes_metadata && variable_count == 0;
    if (bodies.empty() && (!attributes.empty() || marks_empty_step)) bodies.push_back({{}, false, {}});
    for (const PacketBody& body : bodies) {
      const Packet packet{
          header.session_step,           variable_step,          variable_count,       header.time, name,
          std::exchange(attributes, ""), std::ssize(body.bytes), body.is_single_record};
      writer.write_bytes(packet.serialize_header());
      writer.write_bytes(body.bytes);
    }
  };
  add_packets("", header.session_step, {});
  for (const auto& [name, variable_step] : header.variable_steps) {
    FrameList& list = frames[name];
    std::vector<PacketBody> bodies = pack_frames(std::exchange(list.bytes, {}), collectives_.backend);
    contents.variables[name].variable_step = variable_step;
    add_blocks(list, bodies, contents.variables[name]);
    add_packets(name, variable_step, std::move(bodies));
  }
  return std::move(writer.bytes);
}

void Transport::write_step(const StepHeader& header, FrameMap frames) {
  if (engines_.empty()) {
    collectives_.backend.send(serialize_frames(frames));
  } else if (is_parallel_) {
    write_parallel_step(header, std::move(frames));
  } else {
    write_gathered_step(header, std::move(frames));
  }
}

void Transport::write_parallel_step(const StepHeader& header, FrameMap frames) {
  StepContents contents{header.session_step, header.time};
  Bytes packets;
  collectives_.run_collectively([&] { packets = make_packets(header, std::move(frames), true, contents); });
  step_reducer_.reduce_step(contents);
  // A rank that fails inside a parallel step blocks the others, so a full disk must be detected beforehand.
  check_free_space(directory_, packets.size() + kMaxMetadataBytes, collectives_);
  Engine& engine = *engines_.front();
  engine.begin_step();
  if (!packets.empty()) engine.put(packets);
  engine.end_step();
  has_steps_ = true;
  if (index_writer_) index_writer_->add_step(std::move(contents), packets);
}

void Transport::write_gathered_step(const StepHeader& header, FrameMap frames) {
  Backend& backend = collectives_.backend;
  StepContents contents{header.session_step, header.time};
  int next_sender = 1;
  try {
    for (const auto& engine : engines_) engine->begin_step();
    for (bool is_first_batch = true; is_first_batch || next_sender < backend.size; is_first_batch = false) {
      while (next_sender < backend.size && count_bytes(frames) < kBatchBytes)
        append_serialized_frames(backend.receive(next_sender++), frames);
      const Bytes packets = make_packets(header, std::exchange(frames, {}), is_first_batch, contents);
      for (const auto& engine : engines_) {
        if (!is_first_batch) engine->flush();
        if (!packets.empty()) engine->put(packets);
      }
    }
    for (const auto& engine : engines_) engine->end_step();
    has_steps_ = true;
  } catch (...) {
    while (next_sender < backend.size) backend.receive(next_sender++);  // This unblocks the remaining senders.
    throw;
  }
  for (auto& [name, variable] : contents.variables) variable.summary.resolve_generator_ranges();
  if (index_writer_) index_writer_->add_step(std::move(contents), {});
}

void Transport::close() {
  if (!collectives_.allreduce_timed_out) {
    collectives_.run_collectively([&] { close_engines(); });
  } else if (!is_parallel_) {
    close_engines();
  }
}

void Transport::close_engines() {
  for (const auto& engine : engines_) engine->close();
  is_closed_ = true;
  if (marker_descriptor_ < 0) return;
  std::filesystem::remove(directory_ / "profiling.json");
  // ADIOS2 adds an empty step when it closes a file that has none.
  if (!has_steps_) std::filesystem::resize_file(directory_ / "md.idx", kIndexHeaderBytes);
}

}  // namespace insitu
