#include "writer/encoding/worker_thread.hpp"

#include <signal.h>
#include <unistd.h>

#include <cfenv>
#include <condition_variable>
#include <mutex>
#include <utility>

namespace insitu {
namespace {

constexpr std::chrono::milliseconds kPollInterval{50};

// A thread that starts while this exists leaves all signals to the program's own threads.
class SignalBlocker {
 public:
  SignalBlocker() {
    sigset_t all_signals;
    sigfillset(&all_signals);
    pthread_sigmask(SIG_SETMASK, &all_signals, &previous_signals_);
  }
  ~SignalBlocker() { pthread_sigmask(SIG_SETMASK, &previous_signals_, nullptr); }

 private:
  sigset_t previous_signals_;
};

}  // namespace

struct WorkerThread::Queue {
  void run_tasks() {
    for (;;) {
      std::unique_lock lock(mutex);
      has_changed.wait(lock, [&] { return next_task.valid() || is_stopped; });
      if (!next_task.valid()) return;
      std::packaged_task<void()> task = std::exchange(next_task, {});
      lock.unlock();
      task();
    }
  }

  std::mutex mutex;
  std::condition_variable has_changed;
  std::packaged_task<void()> next_task;
  bool is_stopped = false;
};

WorkerThread::WorkerThread() : queue_(std::make_shared<Queue>()), process_id_(getpid()) {
  const SignalBlocker signal_blocker;
  thread_ = std::thread(&Queue::run_tasks, queue_);
}

WorkerThread::~WorkerThread() {
  if (getpid() != process_id_) {
    static_cast<void>(new std::thread(std::move(thread_)));  // It can be neither joined nor detached.
    return;
  }
  {
    const std::lock_guard lock(queue_->mutex);
    queue_->is_stopped = true;
  }
  queue_->has_changed.notify_one();
  thread_.join();
}

void WorkerThread::start_task(std::function<void()> task) {
  std::fenv_t float_environment;
  std::fegetenv(&float_environment);
  std::packaged_task<void()> packaged_task([float_environment, task = std::move(task)] {
    std::fesetenv(&float_environment);
    task();
  });
  result_ = packaged_task.get_future();
  {
    const std::lock_guard lock(queue_->mutex);
    queue_->next_task = std::move(packaged_task);
  }
  queue_->has_changed.notify_one();
}

void WorkerThread::wait_for_task(const std::function<void()>& poll) const {
  if (getpid() != process_id_) throw std::runtime_error("a forked process cannot use its parent's asynchronous writer");
  while (result_.valid() && result_.wait_for(kPollInterval) != std::future_status::ready) poll();
}

void WorkerThread::rethrow_task_error() {
  if (result_.valid()) result_.get();
}

}  // namespace insitu
