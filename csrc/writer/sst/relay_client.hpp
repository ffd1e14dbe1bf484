// Sends each step's packets to the relay process, which serves them over SST. See relay_protocol.hpp.
#pragma once

#include "writer/backend.hpp"

namespace insitu {

class RelayClient : public Engine {
 public:
  // Starts the relay. If `is_stream_only`, the stream is the only copy of the data, so it waits for its reader and
  // throws on failure. Otherwise a reader can neither block the writer nor make it fail.
  RelayClient(const Path& path, const OptionMap& user_parameters, bool is_stream_only, Backend& backend);
  ~RelayClient() override { stop_relay(); }

  void begin_step() override {}
  void put(ByteSpan block) override;
  void flush() override {}
  void end_step() override;
  void close() override;

 private:
  void wait_until_open(const std::string& program);
  void send_message(std::int64_t size_or_command, ByteSpan block);
  // Returns all that the relay sends until it exits, or nothing after a timeout.
  std::optional<std::string> receive_final_message() const;
  void handle_failure(const std::string& cause);
  [[noreturn]] void throw_stream_error(const std::string& cause) const;
  void stop_relay();

  Backend& backend_;
  Path path_;
  bool is_stream_only_;
  int socket_ = -1;
  int process_id_ = 0;
};

}  // namespace insitu
