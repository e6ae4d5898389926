// Runs workloads on one device: once for their outputs, or many times beside a copy.
#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "harness/device.h"
#include "harness/memory.h"
#include "harness/workloads.h"

namespace harness {

struct Measurement {
  size_t bytes;         // each input and output byte, once
  double seconds;       // the median of one call
  double copy_seconds;  // the median of a copy that reads and writes as many bytes in all

  double gigabytes_per_second() const { return static_cast<double>(bytes) / seconds / 1e9; }
  double share_of_copy() const { return copy_seconds / seconds; }
};

class Runner {
 public:
  explicit Runner(std::unique_ptr<Device> device);

  hq_device device() const { return device_->context().device; }
  std::string target() const { return device_->context().chosen_target(); }

  // The bytes of each output, which holds 0xFF before the call.
  std::vector<std::vector<std::byte>> outputs(const Workload& workload);

  // Takes turns between the workload and the copy, so that noise hits both, for about `seconds`.
  Measurement measure(const Workload& workload, double seconds);

 private:
  std::byte* reserve(size_t bytes);
  Arguments place(Arguments arguments, std::byte* memory);
  void fill(void* memory, size_t bytes, const std::vector<std::byte>& period);
  const std::vector<std::byte>& pattern(Pattern kind, hq_dtype dtype);

  std::unique_ptr<Device> device_;
  std::optional<Memory> arena_;  // kept between workloads, because fresh pages are slow to get
  std::map<std::pair<Pattern, hq_dtype>, std::vector<std::byte>> patterns_;
};

}  // namespace harness
