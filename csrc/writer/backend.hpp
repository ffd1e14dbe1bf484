// The writer's interface to MPI, ADIOS2 and zstd. Each binding implements it, because Python ships its own builds of
// these libraries, so the core links none of them.
#pragma once

#include <memory>
#include <optional>

#include "core/byte_stream.hpp"
#include "core/types.hpp"
#include "format/compressor.hpp"

namespace insitu {

// An ADIOS2 engine with one variable, a local int8 array.
struct Engine {
  static constexpr char kVariableName[] = "packets";

  virtual ~Engine() = default;
  virtual void begin_step() = 0;
  // Adds `block` to the open step. The engine copies it.
  virtual void put(ByteSpan block) = 0;
  // Writes the blocks that the open step has buffered to disk.
  virtual void flush() = 0;
  virtual void end_step() = 0;
  virtual void close() = 0;
};

enum class Reduction { max, sum };

struct Backend : Compressor {
  // The rank and size of a private duplicate of the caller's communicator.
  int rank = 0;
  int size = 1;
  bool supports_parallel_io = false;  // Whether ADIOS2 was built with MPI.

  // The five MPI operations below are called only if size > 1.

  // Reduces `values` over all ranks, in place. Returns false if `timeout_seconds` elapse first, or if an interrupt has
  // been pending for longer than the writer's timeout.
  virtual bool allreduce(std::span<std::int64_t> values, Reduction reduction,
                         std::optional<double> timeout_seconds) = 0;
  // Returns every rank's `local_bytes` on rank 0, and an empty list on other ranks.
  virtual std::vector<Bytes> gather(ByteSpan local_bytes) = 0;
  // Returns rank 0's `local_bytes` on every rank.
  virtual Bytes broadcast(ByteSpan local_bytes) = 0;
  // Sends `bytes` to rank 0. It blocks until rank 0 calls `receive`.
  virtual void send(ByteSpan bytes) = 0;
  virtual Bytes receive(int source_rank) = 0;

  // Throws if a signal has requested that the program stop. Calls that can block indefinitely poll it.
  virtual void check_interrupt() {}
  virtual void log_warning(const std::string& message) = 0;

  // Opens `path` for writing. `engine_type` is "BP5" or "SST". If `is_collective`, all ranks open it.
  virtual std::unique_ptr<Engine> open_engine(const Path& path, const std::string& engine_type,
                                              const OptionMap& parameters, bool is_collective) = 0;
  // Returns the command line of a program that calls `run_relay`.
  virtual std::vector<std::string> get_relay_command() = 0;
  virtual std::uint64_t get_free_bytes(const Path& directory) = 0;
};

}  // namespace insitu
