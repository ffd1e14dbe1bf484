// Collective operations that propagate an error on one rank to all ranks, so that no rank blocks indefinitely.
#pragma once

#include "core/errors.hpp"
#include "writer/backend.hpp"

namespace insitu {

constexpr double kDefaultTimeoutSeconds = 20;

// The state of one rank. After `allreduce_status`, each flag is the logical OR over all ranks.
struct RankStatus {
  std::optional<CollectiveError> error = {};
  bool is_closing = false;
  bool is_ending_step = false;
  bool has_new_variables = false;  // The step's variables or blocks differ from the previous step's.
};

class Collectives {
 public:
  explicit Collectives(Backend& backend) : backend(backend) {}

  Backend& backend;
  double timeout_seconds = kDefaultTimeoutSeconds;  // Timeout of the status allreduce on a rank with an error.
  bool allreduce_timed_out = false;                 // If set on any rank, no further collective call is possible.

  bool is_root() const { return backend.rank == 0; }

  // Returns the flags of all ranks, and the error of the highest rank that has one. Ending a step and closing both
  // begin with this call, so it matches even if one rank closes while another ends a step.
  RankStatus allreduce_status(const RankStatus& local_status);

  // Calls `function` on every rank. If it throws on one rank, this throws on all.
  template <class Function>
  void run_collectively(Function function) {
    try {
      function();
    } catch (const std::exception& error) {
      allreduce_status({CollectiveError::from_exception(error)});
      throw;
    }
    const RankStatus status = allreduce_status({});
    if (status.error) throw *status.error;
  }

  std::vector<Bytes> gather(const Bytes& local_bytes) {
    return backend.size > 1 ? backend.gather(local_bytes) : std::vector<Bytes>{local_bytes};
  }
  Bytes broadcast(const Bytes& local_bytes) { return backend.size > 1 ? backend.broadcast(local_bytes) : local_bytes; }
  // Returns `local_bytes` of the only rank on which they are not empty.
  Bytes share_bytes(ByteSpan local_bytes);
  // Reduces `values` over all ranks, in place. Throws if an allreduce has timed out.
  void allreduce(std::span<std::int64_t> values, Reduction reduction);
  void allreduce_max(std::vector<double>& values);
};

}  // namespace insitu
