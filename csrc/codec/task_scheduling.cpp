#include "codec/task_scheduling.hpp"

#include <sched.h>

#include <thread>

#include "core/errors.hpp"

namespace insitu {
namespace {

constexpr int kMaxThreadCount = 1024;
constexpr Index kBalancedTasksPerThread = 8;

int count_bound_cores() {
#ifdef __linux__
  if (cpu_set_t cores; sched_getaffinity(0, sizeof cores, &cores) == 0) return CPU_COUNT(&cores);
#endif
  return std::clamp<int>(std::thread::hardware_concurrency(), 1, kMaxThreadCount);
}

}  // namespace

int parse_thread_count(const std::string& value) {
  if (value == "auto") return count_bound_cores();
  int count = 0;
  const auto [end, error] = std::from_chars(value.data(), value.data() + value.size(), count);
  if (error != std::errc{} || end != value.data() + value.size() || count < 1 || count > kMaxThreadCount)
    throw_invalid_argument(
        concat("threads must be 'auto' or an integer from 1 to ", kMaxThreadCount, ", not '", value, "'"));
  return count;
}

void run_outer_tasks(Index task_count, Index inner_task_count, const std::function<void(Index)>& task) {
  const Index balanced_count = kBalancedTasksPerThread * ThreadLimit::get_current();
  if (inner_task_count != kSequential && task_count >= std::min(inner_task_count, balanced_count))
    return run_parallel(task_count, task);
  for (Index index = 0; index < task_count; ++index) task(index);
}

}  // namespace insitu
