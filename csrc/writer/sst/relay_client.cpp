#include "writer/sst/relay_client.hpp"

#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <utility>

#include "core/errors.hpp"
#include "writer/session/engine_parameters.hpp"
#include "writer/sst/relay_protocol.hpp"
#include "writer/sst/socket_binding.hpp"

extern char** environ;

namespace insitu {
namespace {

using namespace relay_protocol;

constexpr timeval kSocketTimeout{1, 0};  // Applies unless the stream is the only copy.

// Starts `command` with `input_descriptor` as its standard input, and closes that descriptor. Returns the process ID.
int spawn_process(std::vector<std::string> command, int input_descriptor) {
  std::vector<char*> argv;
  for (std::string& argument : command) argv.push_back(argument.data());
  argv.push_back(nullptr);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, input_descriptor, STDIN_FILENO);
  for (const int output_descriptor : {STDOUT_FILENO, STDERR_FILENO})
    posix_spawn_file_actions_addopen(&actions, output_descriptor, "/dev/null", O_WRONLY, 0);
  // The relay must inherit no descriptor: it would mistake one of MPI's sockets for the connection to its reader.
  for (const int descriptor : list_open_descriptors()) {
    if (descriptor > STDERR_FILENO) posix_spawn_file_actions_addclose(&actions, descriptor);
  }
  pid_t process_id;
  const int error = posix_spawn(&process_id, argv[0], &actions, nullptr, argv.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  ::close(input_descriptor);
  if (error) throw std::system_error(error, std::generic_category(), "cannot start " + command[0]);
  return process_id;
}

}  // namespace

RelayClient::RelayClient(const Path& path, const OptionMap& user_parameters, bool is_stream_only, Backend& backend)
    : backend_(backend), path_(path), is_stream_only_(is_stream_only) {
  std::vector<std::string> command = backend.get_relay_command();
  command.insert(command.end(), {path.string(), is_stream_only ? kStreamOnlyArgument : kWithFileArgument});
  for (const auto& [key, value] : get_sst_writer_parameters(user_parameters, is_stream_only))
    command.insert(command.end(), {key, value});

  int sockets[2];
  if (socketpair(AF_UNIX, SOCK_STREAM, 0, sockets))
    throw std::system_error(errno, std::generic_category(), "cannot create a socket");
  for (const int descriptor : sockets) fcntl(descriptor, F_SETFD, FD_CLOEXEC);
  socket_ = sockets[0];
  try {
    process_id_ = spawn_process(command, sockets[1]);
    wait_until_open(command[0]);
  } catch (...) {
    stop_relay();
    throw;
  }
  if (is_stream_only) return;
  for (const int option : {SO_SNDTIMEO, SO_RCVTIMEO})
    setsockopt(socket_, SOL_SOCKET, option, &kSocketTimeout, sizeof kSocketTimeout);
}

void RelayClient::wait_until_open(const std::string& program) {
  char first_byte = kAcknowledgement;
  ssize_t received_count;
  while ((received_count = recv(socket_, &first_byte, 1, 0)) < 0 && errno == EINTR) backend_.check_interrupt();
  if (received_count < 0) throw std::system_error(errno, std::generic_category(), "cannot stream " + path_.string());
  if (received_count == 0) throw_stream_error(program + " ended early");
  if (first_byte != kAcknowledgement) throw_stream_error(first_byte + receive_final_message().value_or(""));
}

void RelayClient::put(ByteSpan block) { send_message(block.size(), block); }

void RelayClient::end_step() { send_message(kEndStep, {}); }

void RelayClient::close() {
  send_message(kClose, {});
  if (socket_ < 0) return;
  const std::string message = receive_final_message().value_or("");
  if (message == std::string{kAcknowledgement}) {
    stop_relay();
  } else {
    handle_failure(message);
  }
}

void RelayClient::send_message(std::int64_t size_or_command, ByteSpan block) {
  const ByteSpan prefix(reinterpret_cast<const std::uint8_t*>(&size_or_command), sizeof size_or_command);
  for (ByteSpan remaining : {prefix, block}) {
    while (socket_ >= 0 && !remaining.empty()) {
      const ssize_t sent_count = ::send(socket_, remaining.data(), remaining.size(), MSG_NOSIGNAL);
      if (sent_count >= 0) {
        remaining = remaining.subspan(sent_count);
      } else if (errno != EINTR) {
        handle_failure(is_stream_only_ ? receive_final_message().value_or("") : "");
      }
      if (is_stream_only_ && !remaining.empty()) backend_.check_interrupt();
    }
  }
}

std::optional<std::string> RelayClient::receive_final_message() const {
  std::string message;
  while (true) {
    char byte;
    const ssize_t received_count = recv(socket_, &byte, 1, 0);
    if (received_count > 0) {
      message += byte;
    } else if (received_count == 0 || errno == ECONNRESET) {
      return message;
    } else if (errno == EINTR) {
      backend_.check_interrupt();
    } else {
      return std::nullopt;
    }
  }
}

void RelayClient::handle_failure(const std::string& cause) {
  stop_relay();
  if (!is_stream_only_) return;
  // A reader that terminates can crash the relay before the relay reports the cause.
  throw_stream_error(cause.empty() ? concat("SST has crashed, most likely because ", kReaderDisconnectedMessage)
                                   : cause);
}

void RelayClient::throw_stream_error(const std::string& cause) const {
  throw CollectiveError("OSError", "cannot stream " + path_.string() + ": " + cause);
}

void RelayClient::stop_relay() {
  if (socket_ >= 0) ::close(std::exchange(socket_, -1));
  if (process_id_ == 0) return;
  kill(process_id_, SIGKILL);
  waitpid(std::exchange(process_id_, 0), nullptr, 0);
  std::error_code ignored;
  std::filesystem::remove(path_.string() + ".sst", ignored);
}

}  // namespace insitu
