#include "bench/harness/thread_pool.h"

namespace harness {

ThreadPool::ThreadPool(int32_t threads) {
  for (int32_t i = 1; i < threads; i++) {
    helpers_.emplace_back([this](const std::stop_token& stop) { serve(stop); });
  }
}

void ThreadPool::run(int32_t workers, const std::function<void()>& work) {
  std::unique_lock lock(mutex_);
  work_ = &work;
  vacancies_ = workers - 1;
  lock.unlock();
  if (workers > 1) wanted_.notify_all();
  work();
  lock.lock();
  vacancies_ = 0;  // the job is shared out by now, so a late thread would find nothing to do
  finished_.wait(lock, [this] { return running_ == 0; });
}

void ThreadPool::execute(void* pool, int32_t workers, void (*work)(void*), void* argument) {
  static_cast<ThreadPool*>(pool)->run(workers, [=] { work(argument); });
}

void ThreadPool::serve(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (wanted_.wait(lock, stop, [this] { return vacancies_ > 0; })) {
    vacancies_--;
    running_++;
    lock.unlock();
    (*work_)();
    lock.lock();
    if (--running_ == 0) finished_.notify_one();
  }
}

}  // namespace harness
