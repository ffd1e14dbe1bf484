#include "core/parallel.hpp"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <cfenv>
#include <condition_variable>
#include <csignal>
#include <deque>
#include <mutex>
#include <thread>
#include <utility>

namespace insitu {
namespace {

thread_local int thread_limit = 1;

struct Job {
  // Runs tasks until none is left.
  void run_tasks() {
    const ThreadLimit serial(1);
    for (Index index = next_index++; index < task_count; index = next_index++) {
      try {
        task(index);
      } catch (...) {
        next_index = task_count;
        const std::lock_guard lock(error_mutex);
        if (error && error_index < index) return;
        error = std::current_exception();
        error_index = index;
      }
    }
  }

  const Index task_count;
  const std::function<void(Index)>& task;
  std::fenv_t float_environment{};  // The caller's, so that results do not depend on the thread.
  std::atomic<Index> next_index = 0;
  int worker_count = 0;  // guarded by the pool's mutex
  std::mutex error_mutex{};
  std::exception_ptr error{};
  Index error_index = 0;
};

// Its threads live as long as the process, so their thread-local buffers are allocated once.
class ThreadPool {
 public:
  static ThreadPool& get() {
    static ThreadPool* pool = new ThreadPool;
    // A forked child has none of the threads, so it starts a new pool.
    [[maybe_unused]] static const int status = pthread_atfork(nullptr, nullptr, [] { pool = new ThreadPool; });
    return *pool;
  }

  void run_job(Job& job, int worker_count) {
    std::unique_lock lock(mutex_);
    requested_count_ += worker_count;
    while (thread_count_ < requested_count_ && start_thread()) ++thread_count_;
    queue_.insert(queue_.end(), worker_count, &job);
    lock.unlock();
    has_job_.notify_all();
    job.run_tasks();
    lock.lock();
    std::erase(queue_, &job);
    worker_finished_.wait(lock, [&] { return job.worker_count == 0; });
    requested_count_ -= worker_count;
  }

 private:
  // Returns false if the system has no thread to spare. Signals are left to the program's own threads.
  bool start_thread() {
    sigset_t all_signals;
    sigset_t previous_signals;
    sigfillset(&all_signals);
    pthread_sigmask(SIG_SETMASK, &all_signals, &previous_signals);
    bool has_started = true;
    try {
      std::thread(&ThreadPool::serve_jobs, this).detach();
    } catch (const std::system_error&) {
      has_started = false;
    }
    pthread_sigmask(SIG_SETMASK, &previous_signals, nullptr);
    return has_started;
  }

  void serve_jobs() {
    std::unique_lock lock(mutex_);
    for (;;) {
      has_job_.wait(lock, [&] { return !queue_.empty(); });
      Job& job = *queue_.front();
      queue_.pop_front();
      ++job.worker_count;
      lock.unlock();
      std::fesetenv(&job.float_environment);
      job.run_tasks();
      lock.lock();
      --job.worker_count;
      worker_finished_.notify_all();
    }
  }

  std::mutex mutex_;
  std::condition_variable has_job_;
  std::condition_variable worker_finished_;
  std::deque<Job*> queue_;  // one entry for each worker that a job can use
  int thread_count_ = 0;
  int requested_count_ = 0;
};

}  // namespace

ThreadLimit::ThreadLimit(int thread_count) : previous_count_(std::exchange(thread_limit, thread_count)) {}

ThreadLimit::~ThreadLimit() { thread_limit = previous_count_; }

int ThreadLimit::get_current() { return thread_limit; }

void run_parallel(Index task_count, const std::function<void(Index)>& task) {
  const int thread_count = std::min<Index>(thread_limit, task_count);
  if (thread_count <= 1) {
    for (Index index = 0; index < task_count; ++index) task(index);
    return;
  }
  Job job{task_count, task};
  std::fegetenv(&job.float_environment);
  ThreadPool::get().run_job(job, thread_count - 1);
  if (job.error) std::rethrow_exception(job.error);
}

}  // namespace insitu
