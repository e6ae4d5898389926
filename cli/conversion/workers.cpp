#include "cli/conversion/workers.h"

#include <halquant/halquant.hpp>

#include <algorithm>
#include <atomic>
#include <exception>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

namespace cli {

size_t worker_count(size_t wanted, uint64_t bytes_each) {
  constexpr uint64_t kBufferBudget = 200'000'000;
  constexpr size_t kFewestByDefault = 4;  // even one core has to keep the disk's queue filled
  constexpr size_t kMostByDefault = 16;   // enough for any disk
  if (wanted == 0) {
    int64_t cores = 1;  // if this build has no CPU target
    hq_context_threads(nullptr, &cores);
    wanted = std::clamp<size_t>(cores, kFewestByDefault, kMostByDefault);
  }
  constexpr uint64_t kOverhead = 1'000'000;  // a stack and an allocator's arena
  return std::clamp<size_t>(kBufferBudget / (bytes_each + kOverhead), 1, wanted);
}

void run_jobs(size_t workers, size_t jobs, const std::function<void(size_t, size_t)>& work) {
  std::atomic<size_t> next = 0;
  std::mutex mutex;
  std::exception_ptr failure;
  size_t failed_job = jobs;
  const auto serve = [&](size_t worker) {
    for (size_t job = next++; job < jobs; job = next++) {
      try {
        work(worker, job);
      } catch (...) {
        next = jobs;
        const std::scoped_lock lock(mutex);
        if (job < failed_job) failure = std::current_exception();
        failed_job = std::min(failed_job, job);
      }
    }
  };

  std::vector<std::jthread> helpers;
  for (size_t worker = 1; worker < std::min(workers, jobs); worker++) {
    try {
      helpers.emplace_back(serve, worker);
    } catch (const std::system_error&) {
      break;  // fewer threads do the same work
    }
  }
  serve(0);
  helpers.clear();
  if (failure) std::rethrow_exception(failure);
}

}  // namespace cli
