// A thread that runs one task at a time while its owner continues.
#pragma once

#include <sys/types.h>

#include <functional>
#include <future>
#include <memory>
#include <thread>

namespace insitu {

class WorkerThread {
 public:
  WorkerThread();
  WorkerThread(const WorkerThread&) = delete;
  // Waits for the running task.
  ~WorkerThread();

  // Starts `task` in the caller's floating-point environment. The previous task must have finished.
  void start_task(std::function<void()> task);
  // Waits until the last task has finished, and calls `poll` several times a second meanwhile.
  void wait_for_task(const std::function<void()>& poll) const;
  // Rethrows the exception of the last task, which must have finished.
  void rethrow_task_error();

 private:
  struct Queue;

  std::shared_ptr<Queue> queue_;
  std::future<void> result_;
  std::thread thread_;
  pid_t process_id_;  // A forked child has this object, but not its thread.
};

}  // namespace insitu
