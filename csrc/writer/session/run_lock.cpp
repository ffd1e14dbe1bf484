#include "writer/session/run_lock.hpp"

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <fstream>
#include <mutex>
#include <optional>

#include "core/errors.hpp"
#include "format/container/run_directory.hpp"

namespace insitu {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

constexpr auto kHeartbeatInterval = 2s;
constexpr auto kHeartbeatTimeout = 15s;
constexpr auto kHeartbeatPollInterval = 100ms;
constexpr auto kMaxClockSkew = 10min;  // Between this host and the file server.

enum class FlockState { held, free, unsupported };

FlockState get_flock_state(const Path& path) {
  const int descriptor = ::open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return FlockState::unsupported;
  const int error = flock(descriptor, LOCK_SH | LOCK_NB) ? errno : 0;
  ::close(descriptor);
  if (error == 0) return FlockState::free;
  return error == EWOULDBLOCK ? FlockState::held : FlockState::unsupported;
}

// Returns the host name and the PID namespace. Process IDs are comparable only if both are equal.
std::string get_host_id() {
  char host_name[256] = "";
  gethostname(host_name, sizeof host_name - 1);
  std::error_code ignored;
  return host_name + (" " + fs::read_symlink("/proc/self/ns/pid", ignored).string());
}

Path get_lock_path(const Path& run_path) { return get_hidden_sibling(fs::weakly_canonical(run_path), "lock"); }

// Returns the lock file's modification time. Opening the file makes NFS bypass its attribute cache.
std::optional<fs::file_time_type> read_heartbeat(const Path& lock_path) {
  const std::ifstream file(lock_path);
  std::error_code error;
  const auto time = fs::last_write_time(lock_path, error);
  return error ? std::nullopt : std::optional(time);
}

bool is_owner_alive(const Path& lock_path) {
  const auto heartbeat = read_heartbeat(lock_path);
  if (!heartbeat) return false;
  const FlockState flock_state = get_flock_state(lock_path);
  if (flock_state == FlockState::held) return true;
  std::ifstream file(lock_path);
  std::string host_id;
  int process_id = 0;
  if (std::getline(file, host_id) && file >> process_id && host_id == get_host_id()) {
    if (flock_state == FlockState::free || (kill(process_id, 0) && errno == ESRCH)) return false;
  }
  if (fs::file_time_type::clock::now() - *heartbeat > kMaxClockSkew) return false;
  const auto deadline = std::chrono::steady_clock::now() + kHeartbeatTimeout;
  while (std::chrono::steady_clock::now() < deadline) {
    std::this_thread::sleep_for(kHeartbeatPollInterval);
    if (const auto latest = read_heartbeat(lock_path); latest != heartbeat) return latest.has_value();
  }
  return false;
}

// The marker's lock stays valid if the run is renamed, and is the only lock that a format 1 writer holds.
bool is_marker_locked(const Path& run_path) {
  const auto sessions = list_numbered_entries(run_path, kSessionPrefix);
  const auto markers = list_numbered_entries(sessions.empty() ? run_path : sessions.rbegin()->second, kMarkerPrefix);
  return !markers.empty() && get_flock_state(markers.begin()->second) == FlockState::held;
}

[[noreturn]] void throw_run_in_use(const Path& run_path) {
  throw CollectiveError("FileExistsError", "cannot write " + run_path.string() + ": another writer has it open");
}

void send_heartbeats(std::stop_token stop_token, int descriptor) {
  sigset_t all_signals;  // Signals must be delivered to the simulation's threads.
  sigfillset(&all_signals);
  pthread_sigmask(SIG_BLOCK, &all_signals, nullptr);
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any condition;
  while (!condition.wait_for(lock, stop_token, kHeartbeatInterval, [&] { return stop_token.stop_requested(); }))
    futimens(descriptor, nullptr);
}

}  // namespace

Path get_hidden_sibling(const Path& path, const std::string& suffix) {
  return path.parent_path() / ("." + path.filename().string() + "." + suffix);
}

void check_no_writer(const Path& run_path) {
  if (is_marker_locked(run_path) || is_owner_alive(get_lock_path(run_path))) throw_run_in_use(run_path);
}

RunLock::RunLock(const Path& run_path) : lock_path_(get_lock_path(run_path)), process_id_(getpid()) {
  const auto heartbeat = read_heartbeat(lock_path_);
  check_no_writer(run_path);
  if (heartbeat && read_heartbeat(lock_path_) == heartbeat) fs::remove(lock_path_);  // Otherwise it has a new owner.
  descriptor_ = ::open(lock_path_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  if (descriptor_ < 0 && errno == EEXIST) throw_run_in_use(run_path);
  if (descriptor_ < 0) throw std::system_error(errno, std::generic_category(), "cannot write " + run_path.string());
  try {
    flock(descriptor_, LOCK_EX);  // If this fails, the process ID and the heartbeat still protect the run.
    const std::string owner = get_host_id() + "\n" + std::to_string(process_id_) + "\n";
    // Closing a duplicate descriptor flushes the write on NFS.
    if (::write(descriptor_, owner.data(), owner.size()) < 0 || ::close(::dup(descriptor_)))
      throw std::system_error(errno, std::generic_category(), "cannot write " + run_path.string());
    heartbeat_thread_ = std::make_unique<std::jthread>(send_heartbeats, descriptor_);
  } catch (...) {
    release();
    throw;
  }
}

RunLock::~RunLock() {
  if (getpid() != process_id_) {
    static_cast<void>(heartbeat_thread_.release());  // A forked child owns neither the thread nor the lock.
    return;
  }
  heartbeat_thread_.reset();
  release();
}

void RunLock::release() {
  struct stat owned_file;
  struct stat current_file;
  if (!fstat(descriptor_, &owned_file) && !stat(lock_path_.c_str(), &current_file) &&
      owned_file.st_ino == current_file.st_ino)
    unlink(lock_path_.c_str());
  ::close(descriptor_);
}

}  // namespace insitu
