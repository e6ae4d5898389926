// The workloads of each device, as Google Benchmark's benchmarks.
#pragma once

#include <deque>
#include <optional>
#include <string>

#include "bench/harness/runner.h"
#include "bench/program/workload_list.h"

namespace bench {

struct Benchmark {
  std::string name;  // target/operator/dtype/shape, then perhaps /calls:N and /threads:N
  Entry entry;
  int64_t threads;  // 0 on a GPU
  harness::Runner* runner;
  std::string failure = {};  // of its last run
};

class Benchmarks {
 public:
  // Opens the devices, and registers their benchmarks. `rows` replaces those of the usual shape.
  explicit Benchmarks(std::optional<int64_t> rows);
  Benchmarks(const Benchmarks&) = delete;
  Benchmarks& operator=(const Benchmarks&) = delete;

  const std::deque<Benchmark>& all() const { return benchmarks_; }

  // Both throw if there is none.
  const Benchmark& named(const std::string& name) const;
  harness::Runner& runner_of(const std::string& target);

 private:
  std::deque<harness::Runner> runners_;
  std::deque<Benchmark> benchmarks_;
};

}  // namespace bench
