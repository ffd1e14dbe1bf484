// Prevents a second writer from opening a run, even where `flock` is missing or local to a node.
//
// The writer owns the file `.NAME.lock` beside the run. It holds a `flock` on it, stores its host and process ID in it,
// and updates its modification time as a heartbeat. Readers do not use it.
#pragma once

#include <condition_variable>
#include <memory>
#include <thread>

#include "core/types.hpp"

namespace insitu {

// Returns the path `.NAME.SUFFIX` in the directory of `path`.
Path get_hidden_sibling(const Path& path, const std::string& suffix);

// Throws if a writer has the run open. If one on another host may have died, this waits for its heartbeat.
void check_no_writer(const Path& run_path);

class RunLock {
 public:
  // Throws as `check_no_writer` does.
  explicit RunLock(const Path& run_path);
  RunLock(const RunLock&) = delete;
  ~RunLock();

 private:
  void release();

  Path lock_path_;
  int descriptor_ = -1;
  int process_id_;
  std::unique_ptr<std::jthread> heartbeat_thread_;
};

}  // namespace insitu
