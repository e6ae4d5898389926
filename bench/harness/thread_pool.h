// Persistent threads that the library and the reference copy share, so that they compare fairly.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <functional>
#include <mutex>
#include <stop_token>
#include <thread>
#include <vector>

namespace harness {

class ThreadPool {
 public:
  // The calling thread counts as one.
  explicit ThreadPool(int32_t threads);

  int32_t threads() const { return static_cast<int32_t>(helpers_.size()) + 1; }

  // Runs `work` on up to `workers` threads, and returns when all have. One caller at a time.
  void run(int32_t workers, const std::function<void()>& work);

  // An hq_executor whose state is a ThreadPool.
  static void execute(void* pool, int32_t workers, void (*work)(void*), void* argument);

 private:
  void serve(const std::stop_token& stop);

  std::mutex mutex_;
  std::condition_variable_any wanted_;
  std::condition_variable finished_;
  const std::function<void()>* work_ = nullptr;
  int32_t vacancies_ = 0;
  int32_t running_ = 0;
  std::vector<std::jthread> helpers_;  // last, so that they stop before the rest is destroyed
};

}  // namespace harness
