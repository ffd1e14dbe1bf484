#include "writer/sst/relay_server.hpp"

#include <poll.h>
#include <unistd.h>

#include <atomic>
#include <thread>

#include "writer/sst/relay_protocol.hpp"
#include "writer/sst/socket_binding.hpp"

namespace insitu {
namespace {

using namespace relay_protocol;

constexpr int kPollIntervalMilliseconds = 20;
constexpr unsigned kDrainSeconds = 1;  // The time in which SST may send queued steps after the writer has terminated.

void send_to_writer(const std::string& message) {
  [[maybe_unused]] const auto ignored = write(STDIN_FILENO, message.data(), message.size());
}

[[noreturn]] void exit_with_message(const std::string& message) {
  send_to_writer(message);
  _exit(0);
}

// If the writer has terminated, this exits without closing the engine, so that the reader detects the failure.
void receive_from_writer(void* buffer, size_t byte_count) {
  char* position = static_cast<char*>(buffer);
  while (byte_count > 0) {
    const ssize_t received_count = read(STDIN_FILENO, position, byte_count);
    if (received_count < 0 && errno == EINTR) continue;
    if (received_count <= 0) exit_with_message("");
    position += received_count;
    byte_count -= received_count;
  }
}

// Exits when the writer or a required reader disconnects. It runs in a separate thread, because SST may be blocked.
// Without it, SST would also discard steps silently after its reader has disconnected.
void monitor_connections(const std::atomic<bool>& needs_reader) {
  pollfd writer_socket{STDIN_FILENO, 0, 0};
  while (poll(&writer_socket, 1, kPollIntervalMilliseconds) <= 0) {
    // The second test excludes a regular close that began during `has_connection`.
    if (needs_reader && !has_connection() && needs_reader) exit_with_message(kReaderDisconnectedMessage);
  }
  sleep(kDrainSeconds);
  exit_with_message("");
}

// Forwards the writer's blocks to `engine` until the writer sends kClose.
void forward_steps(Engine& engine) {
  Bytes block;
  bool is_step_open = false;
  while (true) {
    std::int64_t size_or_command;
    receive_from_writer(&size_or_command, sizeof size_or_command);
    if (size_or_command == kClose) return;
    if (!is_step_open) engine.begin_step();
    is_step_open = size_or_command != kEndStep;
    if (is_step_open) {
      block.resize(size_or_command);
      receive_from_writer(block.data(), block.size());
      engine.put(block);
    } else {
      engine.end_step();
    }
  }
}

// SST closes without an error if a reader terminates while steps are queued. Writing `queue_limit` empty steps blocks
// until the reader has consumed all steps that hold data.
void drain_queue(Engine& engine, int queue_limit) {
  for (int step = 0; step < queue_limit; ++step) {
    engine.begin_step();
    engine.end_step();
  }
  if (!has_connection()) exit_with_message(kReaderDisconnectedMessage);
}

}  // namespace

void run_relay(Backend& backend, const std::vector<std::string>& arguments) try {
  static std::atomic<bool> needs_reader = false;
  std::thread(monitor_connections, std::cref(needs_reader)).detach();
  const Path path = arguments.at(0);
  const bool is_stream_only = arguments.at(1) == kStreamOnlyArgument;
  OptionMap parameters;
  for (size_t index = 2; index + 1 < arguments.size(); index += 2) parameters[arguments[index]] = arguments[index + 1];

  std::unique_ptr<Engine> engine;
  open_on_interface(parameters.at("NetworkInterface"),
                    [&] { engine = backend.open_engine(path, "SST", parameters, false); });
  needs_reader = is_stream_only && parameters.at("RendezvousReaderCount") != "0";
  send_to_writer({kAcknowledgement});
  forward_steps(*engine);
  if (needs_reader) drain_queue(*engine, std::stoi(parameters.at("QueueLimit")));
  needs_reader = false;
  engine->close();
  exit_with_message({kAcknowledgement});
} catch (const std::exception& error) {
  exit_with_message(error.what());
}

}  // namespace insitu
