#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstring>

#include "bench/harness/cpu_copies.h"
#include "bench/harness/device.h"
#include "bench/harness/thread_pool.h"

namespace harness {
namespace {

class CpuDevice final : public Device {
 public:
  CpuDevice() : pool_(static_cast<int32_t>(halquant::Context().chosen_threads())) {
    context_.threads = pool_.threads();
    context_.executor = ThreadPool::execute;
    context_.executor_state = &pool_;
  }

  const halquant::Context& context() const override { return context_; }

  void use_threads(int64_t threads) override {
    context_.threads = threads > 0 ? std::min<int64_t>(threads, pool_.threads()) : pool_.threads();
  }

  size_t ways_to_copy() const override { return cpu_copies().size(); }

  void copy(std::byte* to, const std::byte* from, size_t bytes, size_t way) override {
    const Copy copy_part = cpu_copies()[way];
    static constexpr size_t kTaskBytes = size_t{256} << 10;
    std::atomic<size_t> next = 0;
    const auto tasks = static_cast<int64_t>((bytes + kTaskBytes - 1) / kTaskBytes);
    if (tasks <= 1) return copy_part(to, from, bytes);
    pool_.run(static_cast<int32_t>(std::min(context_.threads, tasks)), [&] {
      for (size_t at = next.fetch_add(kTaskBytes); at < bytes; at = next.fetch_add(kTaskBytes)) {
        copy_part(to + at, from + at, std::min(kTaskBytes, bytes - at));
      }
    });
  }

  void clear(std::byte* memory, size_t bytes) override { std::memset(memory, 0, bytes); }

  std::vector<double> time(std::span<const Step> steps) override {
    using Clock = std::chrono::steady_clock;
    std::vector<double> seconds;
    for (const Step& step : steps) {
      const Clock::time_point start = Clock::now();
      step();
      seconds.push_back(std::chrono::duration<double>(Clock::now() - start).count());
    }
    return seconds;
  }

  // The floor covers machines that have several last-level caches, or report none.
  size_t uncached_bytes() const override {
    return static_cast<size_t>(std::max(1L << 30, 5 * sysconf(_SC_LEVEL3_CACHE_SIZE)));
  }

 private:
  ThreadPool pool_;
  halquant::Context context_;
};

}  // namespace

std::unique_ptr<Device> open_cpu() { return std::make_unique<CpuDevice>(); }

}  // namespace harness
