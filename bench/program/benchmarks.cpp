#include "bench/program/benchmarks.h"

#include <benchmark/benchmark.h>

#include <algorithm>
#include <exception>
#include <stdexcept>

#include "bench/program/substitutes.h"

namespace bench {
namespace {

// One iteration is a whole measurement, since a call and its copy have to take turns.
void measure(benchmark::State& state, const Benchmark& wanted) {
  harness::Runner& runner = *wanted.runner;
  const harness::Workload& workload = wanted.entry.workload;
  const size_t calls = wanted.entry.calls;
  // A GPU gets through many more rounds in the same time, and with less noise.
  const harness::Effort effort{runner.device().type == HQ_CPU ? 0.3 : 0.1, 5};
  const std::vector<Substitute> defaults = untuned(runner.target(), kernels_of(runner, workload));

  while (state.KeepRunning()) {
    if (wanted.entry.group == Group::kCall) {
      state.counters["host_seconds"] = runner.host_seconds(workload);
    }
    Substitution substitution;
    std::vector<harness::Variant> variants{[&] { substitution.use({}); }};
    if (!defaults.empty()) variants.emplace_back([&] { substitution.use(defaults); });
    const harness::Measurement result =
        calls > 0 ? runner.measure_replays(workload, calls, effort, variants)
                  : runner.measure(workload, effort, variants);
    state.SetIterationTime(result.seconds());
    state.counters["bytes"] = static_cast<double>(result.bytes);
    state.counters["copy_seconds"] = result.copy_seconds();
    state.counters["noise"] = result.noise();
    if (!defaults.empty()) state.counters["untuned_seconds"] = result.seconds(1);
  }
}

// NOLINTBEGIN(clang-analyzer-cplusplus.NewDeleteLeaks): Google Benchmark owns what it registers.

// After a workload that fails, the others still run.
void register_benchmark(Benchmark& wanted) {
  const auto body = [&wanted](benchmark::State& state) {
    try {
      wanted.failure.clear();
      measure(state, wanted);
    } catch (const std::exception& error) {
      wanted.failure = error.what();
      state.SkipWithError(error.what());
    }
  };
  benchmark::RegisterBenchmark(wanted.name.c_str(), body)
      ->Iterations(1)
      ->UseManualTime()
      ->Unit(benchmark::kMicrosecond);
}

}  // namespace

Benchmarks::Benchmarks(std::optional<int64_t> rows) {
  for (auto& device : harness::open_devices()) {
    const hq_device_type type = device->context().device.type;
    const int64_t all_threads = type == HQ_CPU ? device->context().chosen_threads() : 0;
    harness::Runner& runner = runners_.emplace_back(std::move(device));
    harness::Shape usual = usual_shape(type);
    usual.rows = rows.value_or(usual.rows);
    for (const Entry& entry : workload_list(usual, all_threads)) {
      const int64_t threads = entry.workload.threads > 0 ? entry.workload.threads : all_threads;
      std::string name = runner.target() + "/" + entry.workload.name();
      if (entry.calls > 0) name += "/calls:" + std::to_string(entry.calls);
      if (threads > 0) name += "/threads:" + std::to_string(threads);
      benchmarks_.push_back({name, entry, threads, &runner});
      register_benchmark(benchmarks_.back());
    }
  }
}

// NOLINTEND(clang-analyzer-cplusplus.NewDeleteLeaks)

const Benchmark& Benchmarks::named(const std::string& name) const {
  const auto found = std::ranges::find(benchmarks_, name, &Benchmark::name);
  if (found == benchmarks_.end()) throw std::invalid_argument("no benchmark is named " + name);
  return *found;
}

harness::Runner& Benchmarks::runner_of(const std::string& target) {
  const auto found = std::ranges::find(runners_, target, &harness::Runner::target);
  if (found == runners_.end()) throw std::invalid_argument(target + " is not in use");
  return *found;
}

}  // namespace bench
