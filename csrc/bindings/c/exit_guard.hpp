// Saves the pending step of an asynchronous writer that the program does not close in time.
#pragma once

#include <mpi.h>

#include "writer/writer.hpp"

namespace insitu {

// While it exists, `writer` closes at the start of MPI_Finalize if it has several ranks, and else at exit.
class ExitGuard {
 public:
  ExitGuard(Writer& writer, Backend& backend);
  ExitGuard(const ExitGuard&) = delete;
  ~ExitGuard();

 private:
  static void handle_exit();
  static int handle_finalize(MPI_Comm, int, void* guard, void*);
  void close_writer() noexcept;

  Writer& writer_;
  Backend& backend_;
  int keyval_ = MPI_KEYVAL_INVALID;  // Of the attribute of MPI_COMM_SELF whose deletion calls handle_finalize.
};

}  // namespace insitu
