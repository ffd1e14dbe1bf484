// Detects a full disk, an exhausted quota or a file size limit before an ADIOS2 write fails.
#pragma once

#include <signal.h>

#include "writer/ranks/collectives.hpp"

namespace insitu {

// Collective. Throws on every rank unless `directory` has space for the sum of the ranks' `byte_count`.
void check_free_space(const Path& directory, std::int64_t byte_count, Collectives& collectives);

// While it exists, a write past RLIMIT_FSIZE fails with EFBIG instead of killing the process.
class FileSizeSignalGuard {
 public:
  FileSizeSignalGuard();
  FileSizeSignalGuard(const FileSizeSignalGuard&) = delete;
  ~FileSizeSignalGuard();

 private:
  std::optional<struct sigaction> previous_action_;
};

}  // namespace insitu
