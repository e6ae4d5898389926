// Times every workload beside a copy. Benchmarks are named target/operator/dtype/shape:
//
//   halquant_bench --benchmark_filter='/quantize_row.*/bf16/' --benchmark_out=rows.json
#include <benchmark/benchmark.h>

#include <cstdio>
#include <cstdlib>
#include <deque>
#include <exception>
#include <string>
#include <vector>

#include "harness/runner.h"

namespace {

// One line a benchmark.
class CompactReporter : public benchmark::BenchmarkReporter {
 public:
  bool ReportContext(const Context& /*context*/) override {
    std::printf("%-58s %9s %7s %9s %6s\n", "benchmark", "us", "GB/s", "copy GB/s", "share");
    return true;
  }

  void ReportRuns(const std::vector<Run>& runs) override {
    for (const Run& run : runs) {
      const bool is_median = run.aggregate_name == "median";
      if (run.counters.empty() || (run.run_type == Run::RT_Aggregate && !is_median)) continue;
      std::printf("%-58s %9.1f %7.1f %9.1f %5.1f%%%s\n", run.run_name.function_name.c_str(),
                  run.GetAdjustedRealTime(), run.counters.at("GB/s").value,
                  run.counters.at("copy_GB/s").value, 100 * run.counters.at("share").value,
                  is_median ? " median" : "");
    }
    std::fflush(stdout);
  }
};

// One iteration is a whole measurement, since a call and its copy have to take turns.
void measure(benchmark::State& state, harness::Runner& runner, const harness::Workload& workload) {
  // A GPU gets through many more rounds in the same time, and with less noise.
  const double seconds = runner.device().type == HQ_CPU ? 0.3 : 0.1;
  while (state.KeepRunning()) {
    const harness::Measurement result = runner.measure(workload, seconds);
    state.SetIterationTime(result.seconds);
    state.counters["GB/s"] = result.gigabytes_per_second();
    state.counters["copy_GB/s"] = result.gigabytes_per_second() / result.share_of_copy();
    state.counters["share"] = result.share_of_copy();
  }
}

// NOLINTBEGIN(clang-analyzer-cplusplus.NewDeleteLeaks): Google Benchmark owns what it registers.

// A workload that fails sets `failed`, and the others still run.
void add_benchmark(harness::Runner& runner, const harness::Workload& workload, bool& failed) {
  const std::string name = runner.target() + "/" + workload.name();
  const auto body = [&runner, &failed, workload, name](benchmark::State& state) {
    try {
      measure(state, runner, workload);
    } catch (const std::exception& error) {
      std::fprintf(stderr, "%s: %s\n", name.c_str(), error.what());
      state.SkipWithError(error.what());
      failed = true;
    }
  };
  benchmark::RegisterBenchmark(name.c_str(), body)
      ->Iterations(1)
      ->UseManualTime()
      ->Unit(benchmark::kMicrosecond);
}

}  // namespace

int main(int argc, char** argv) try {
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return EXIT_FAILURE;

  bool failed = false;
  std::deque<harness::Runner> runners;
  for (auto& device : harness::open_devices()) {
    harness::Runner& runner = runners.emplace_back(std::move(device));
    for (const harness::Workload& workload : harness::benchmark_workloads(runner.device().type)) {
      add_benchmark(runner, workload, failed);
    }
  }
  CompactReporter reporter;
  const size_t matched = benchmark::RunSpecifiedBenchmarks(&reporter);
  benchmark::Shutdown();
  return failed || matched == 0 ? EXIT_FAILURE : EXIT_SUCCESS;
} catch (const std::exception& error) {
  std::fprintf(stderr, "halquant_bench: %s\n", error.what());
  return EXIT_FAILURE;
}

// NOLINTEND(clang-analyzer-cplusplus.NewDeleteLeaks)
