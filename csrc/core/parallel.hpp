// Runs independent tasks on a pool of threads that the process shares.
#pragma once

#include <functional>

#include "core/geometry.hpp"

namespace insitu {

// Sets how many threads run_parallel may use when the current thread calls it, for this object's lifetime.
// The limit is 1 outside such a scope, and inside a parallel task.
class ThreadLimit {
 public:
  explicit ThreadLimit(int thread_count);
  ~ThreadLimit();
  ThreadLimit(const ThreadLimit&) = delete;
  ThreadLimit& operator=(const ThreadLimit&) = delete;

  static int get_current();

 private:
  int previous_count_;
};

// Calls task(index) for each index below `task_count`, and returns when all have finished. The calling thread takes
// part. If tasks throw, the exception of the lowest index is rethrown, and later tasks may have been skipped.
void run_parallel(Index task_count, const std::function<void(Index)>& task);

}  // namespace insitu
