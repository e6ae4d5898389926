#include "cpu/thread_pool.h"

#include <pthread.h>

#include <condition_variable>
#include <csignal>
#include <list>
#include <mutex>

#include "lazy.h"

namespace hq::cpu {
namespace {

struct Job {
  void (*work)(void*);
  void* argument;
  int wanted;  // Threads that may still join.
  int running = 0;
};

class Pool {
 public:
  void run(Job& job) {
    std::unique_lock lock(mutex_);
    const int helpers = job.wanted;
    while (threads_ < helpers && start_thread()) threads_++;
    open_jobs_.push_back(&job);
    lock.unlock();
    for (int n = 0; n < helpers; n++) job_opened_.notify_one();

    job.work(job.argument);

    // All of the work has been taken by now, so a thread that has not joined need not.
    lock.lock();
    open_jobs_.remove(&job);
    helper_left_.wait(lock, [&] { return job.running == 0; });
  }

 private:
  [[noreturn]] void serve() {
    std::unique_lock lock(mutex_);
    while (true) {
      job_opened_.wait(lock, [&] { return !open_jobs_.empty(); });
      Job& job = *open_jobs_.front();
      if (--job.wanted == 0) open_jobs_.pop_front();
      job.running++;
      lock.unlock();
      job.work(job.argument);
      lock.lock();
      if (--job.running == 0) helper_left_.notify_all();
    }
  }

  bool start_thread() {
    // A new thread inherits the mask, and the program's signals are not for ours.
    sigset_t asynchronous;
    sigset_t callers;
    sigfillset(&asynchronous);
    for (const int fault : {SIGSEGV, SIGBUS, SIGILL, SIGFPE}) sigdelset(&asynchronous, fault);
    pthread_sigmask(SIG_SETMASK, &asynchronous, &callers);
    pthread_t thread{};
    const auto entry = [](void* pool) -> void* { static_cast<Pool*>(pool)->serve(); };
    const bool started = pthread_create(&thread, nullptr, entry, this) == 0;
    pthread_sigmask(SIG_SETMASK, &callers, nullptr);
    if (started) {
      pthread_setname_np(thread, "halquant");
      pthread_detach(thread);
    }
    return started;
  }

  std::mutex mutex_;
  std::condition_variable job_opened_;
  std::condition_variable helper_left_;
  std::list<Job*> open_jobs_;
  int threads_ = 0;
};

// A forked child has none of the pool's threads and may find its lock held, so it starts another.
constinit Lazy<Pool> pool;
[[maybe_unused]] const int kForkHandler = pthread_atfork(nullptr, nullptr, [] { pool.abandon(); });

}  // namespace

void run_on_pool(void* /*unused*/, int32_t workers, void (*work)(void*), void* argument) {
  Job job{work, argument, workers - 1};
  pool.get([] { return Pool(); }).run(job);
}

}  // namespace hq::cpu
