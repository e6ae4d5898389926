// Runs workloads on one device: once for their outputs, or many times beside a copy.
#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "bench/harness/device.h"
#include "bench/harness/measurement.h"
#include "bench/harness/memory.h"
#include "bench/harness/workloads.h"

namespace harness {

// A measurement goes on until it has had both.
struct Effort {
  double seconds;
  size_t rounds;
};

// Makes the calls that follow run in one of the ways that are compared.
using Variant = std::function<void()>;

class Runner {
 public:
  explicit Runner(std::unique_ptr<Device> device);

  hq_device device() const { return device_->context().device; }
  std::string target() const { return device_->context().chosen_target(); }

  // The bytes of each of Arguments::results(). An output holds 0xFF before the call.
  std::vector<std::vector<std::byte>> outputs(const Workload& workload);

  // Makes the call on memory that is not filled, for a caller who only wants to know its kernels.
  void rehearse(const Workload& workload);

  // The copy and the variants take turns, so that noise hits them alike. No input is in a cache.
  Measurement measure(const Workload& workload, Effort effort,
                      const std::vector<Variant>& variants = {[] {}});

  // The same as an engine meets it: each round clears the cache, and then replays so many calls on
  // one set of tensors. All but the first find their inputs cached.
  Measurement measure_replays(const Workload& workload, size_t calls, Effort effort,
                              const std::vector<Variant>& variants);

  // The time for which one call holds its caller, with everything cached. A GPU is not waited for.
  double host_seconds(const Workload& workload);

 private:
  std::byte* reserve(size_t bytes);
  Arguments filled(const Workload& workload);
  void fill_inputs(const Arguments& arguments);
  void fill(const Input& input);
  void fill(void* memory, size_t bytes, std::span<const std::byte> period);
  const std::vector<std::byte>& pattern(Pattern kind, hq_dtype dtype);

  std::unique_ptr<Device> device_;
  std::optional<Memory> arena_;  // kept between workloads, because fresh pages are slow to get
  std::map<std::pair<Pattern, hq_dtype>, std::vector<std::byte>> patterns_;
};

}  // namespace harness
