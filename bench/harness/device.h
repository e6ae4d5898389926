// The CPU, a GPU or an Ascend card, as a benchmark drives it. A failure throws.
#pragma once

#include <halquant/halquant.hpp>

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

namespace harness {

class Device {
 public:
  using Step = std::function<void()>;

  Device() = default;
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;
  virtual ~Device() = default;

  // Library calls with this context run on the same threads, or the same stream, as copy().
  virtual const halquant::Context& context() const = 0;

  // On a CPU, for the calls and the copy alike; 0 for all that the process may use.
  virtual void use_threads(int64_t /*threads*/) {}

  // Kernels are measured against the fastest way. A copy may only be enqueued.
  virtual size_t ways_to_copy() const { return 1; }
  virtual void copy(std::byte* to, const std::byte* from, size_t bytes, size_t way) = 0;

  // Writes zeros. `bytes` is a multiple of 4. It may only be enqueued.
  virtual void clear(std::byte* memory, size_t bytes) = 0;

  // Runs the steps in order, perhaps more than once, and gives the seconds that each took.
  virtual std::vector<double> time(std::span<const Step> steps) = 0;

  // A step that repeats the work of `step`, and on a GPU leaves out the host's part in it.
  virtual Step recorded(const Step& step) { return step; }

  // Until all that was enqueued is done.
  virtual void wait() {}

  // How much memory to cycle through so that none of it is still cached on the next visit.
  virtual size_t uncached_bytes() const = 0;
};

std::unique_ptr<Device> open_cpu();
std::unique_ptr<Device> open_cuda(hq_device device);
std::unique_ptr<Device> open_ascend(hq_device device);

// The device of the target that HALQUANT_TARGET names, if it is set. Throws if it cannot run.
std::optional<hq_device> forced_device();

// The forced device alone; otherwise the CPU, the first GPU and the first card, as far as they can
// run a target. Throws if none can.
std::vector<std::unique_ptr<Device>> open_devices();

}  // namespace harness
