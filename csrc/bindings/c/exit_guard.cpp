#include "bindings/c/exit_guard.hpp"

#include <cstdlib>
#include <mutex>
#include <set>
#include <utility>

namespace insitu {
namespace {

// They are never destroyed, because a writer with static storage may outlive them.
std::mutex& guards_mutex = *new std::mutex;
std::set<ExitGuard*>& guards = *new std::set<ExitGuard*>;

}  // namespace

ExitGuard::ExitGuard(Writer& writer, Backend& backend) : writer_(writer), backend_(backend) {
  if (backend.size > 1) {
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, handle_finalize, &keyval_, nullptr);
    MPI_Comm_set_attr(MPI_COMM_SELF, keyval_, this);
  }
  [[maybe_unused]] static const int status = std::atexit(handle_exit);
  const std::lock_guard lock(guards_mutex);
  guards.insert(this);
}

ExitGuard::~ExitGuard() {
  if (int keyval = std::exchange(keyval_, MPI_KEYVAL_INVALID); keyval != MPI_KEYVAL_INVALID) {
    MPI_Comm_delete_attr(MPI_COMM_SELF, keyval);
    MPI_Comm_free_keyval(&keyval);
  }
  const std::lock_guard lock(guards_mutex);
  guards.erase(this);
}

// A rank that exits without MPI_Finalize must not wait for the others.
void ExitGuard::handle_exit() {
  const std::lock_guard lock(guards_mutex);
  for (ExitGuard* guard : guards) {
    if (guard->backend_.size == 1) guard->close_writer();
    guard->writer_.stop_worker();
  }
}

int ExitGuard::handle_finalize(MPI_Comm, int, void* guard, void*) {
  auto& self = *static_cast<ExitGuard*>(guard);
  if (std::exchange(self.keyval_, MPI_KEYVAL_INVALID) != MPI_KEYVAL_INVALID) self.close_writer();
  return MPI_SUCCESS;
}

void ExitGuard::close_writer() noexcept {
  try {
    writer_.close(std::nullopt);
  } catch (const std::exception& error) {
    backend_.log_warning(error.what());
  }
}

}  // namespace insitu
