#include "writer/session/free_space.hpp"

#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

namespace insitu {
namespace {

constexpr std::int64_t kUnlimited = INT64_MAX;

std::int64_t get_file_size_limit() {
  rlimit limit{RLIM_INFINITY, RLIM_INFINITY};
  getrlimit(RLIMIT_FSIZE, &limit);
  return std::min<rlim_t>(limit.rlim_cur, kUnlimited);
}

std::int64_t get_largest_file_size(const Path& directory) {
  std::int64_t largest_size = 0;
  for (const auto& file : std::filesystem::directory_iterator(directory)) {
    if (file.is_regular_file()) largest_size = std::max<std::int64_t>(largest_size, file.file_size());
  }
  return largest_size;
}

// Allocates `byte_count` bytes, which is the only portable test of a quota. Returns the errno, or 0 on success.
int probe_allocation(const Path& directory, std::int64_t byte_count) {
  const Path probe_path = directory / "probe";
  const int descriptor = ::open(probe_path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
  if (descriptor < 0) return errno;
  unlink(probe_path.c_str());
  const int error = posix_fallocate(descriptor, 0, byte_count);
  ::close(descriptor);
  return error == ENOSPC || error == EDQUOT ? error : 0;
}

}  // namespace

void check_free_space(const Path& directory, std::int64_t byte_count, Collectives& collectives) {
  std::int64_t total_bytes[] = {byte_count};
  std::int64_t negated_limit[] = {-get_file_size_limit()};
  collectives.allreduce(total_bytes, Reduction::sum);
  collectives.allreduce(negated_limit, Reduction::max);
  collectives.run_collectively([&] {
    if (!collectives.is_root()) return;
    const std::int64_t size_limit = -negated_limit[0];
    int error = 0;
    if (size_limit != kUnlimited && get_largest_file_size(directory) + total_bytes[0] > size_limit) {
      error = EFBIG;
    } else if (collectives.backend.get_free_bytes(directory) < std::uint64_t(total_bytes[0])) {
      error = ENOSPC;
    } else {
      error = probe_allocation(directory, total_bytes[0]);
    }
    if (error) throw std::system_error(error, std::generic_category(), "cannot write " + directory.string());
  });
}

FileSizeSignalGuard::FileSizeSignalGuard() {
  if (get_file_size_limit() == kUnlimited) return;
  struct sigaction ignore_action{};
  ignore_action.sa_handler = SIG_IGN;
  sigaction(SIGXFSZ, &ignore_action, &previous_action_.emplace());
}

FileSizeSignalGuard::~FileSizeSignalGuard() {
  if (previous_action_) sigaction(SIGXFSZ, &*previous_action_, nullptr);
}

}  // namespace insitu
