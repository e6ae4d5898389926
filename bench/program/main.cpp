// Times every workload beside a copy. Benchmarks are named target/operator/dtype/shape:
//
//   halquant_bench --benchmark_filter='/quantize_row.*/bf16/' --benchmark_out=rows.json
//
// --rows=N gives the usual shape other rows. With --serve, it answers the requests of scripts/bench
// and scripts/tune instead.
#include <benchmark/benchmark.h>

#include <charconv>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "bench/program/benchmarks.h"
#include "bench/program/server.h"

namespace {

// One line a benchmark.
class CompactReporter : public benchmark::BenchmarkReporter {
 public:
  bool ReportContext(const Context& /*context*/) override {
    std::printf("%-72s %9s %7s %9s %6s\n", "benchmark", "us", "GB/s", "copy GB/s", "share");
    return true;
  }

  void ReportRuns(const std::vector<Run>& runs) override {
    for (const Run& run : runs) {
      const bool is_median = run.aggregate_name == "median";
      if (!run.counters.contains("bytes")) continue;
      if (run.run_type == Run::RT_Aggregate && !is_median) continue;
      const double seconds = run.GetAdjustedRealTime() / 1e6;
      const double copy_seconds = run.counters.at("copy_seconds").value;
      const double gigabytes = run.counters.at("bytes").value / 1e9;
      std::printf("%-72s %9.2f %7.1f %9.1f %5.1f%%%s\n", run.run_name.function_name.c_str(),
                  seconds * 1e6, gigabytes / seconds, gigabytes / copy_seconds,
                  100 * copy_seconds / seconds, is_median ? " median" : "");
    }
    std::fflush(stdout);
  }
};

int64_t parse_rows(std::string_view text) {
  int32_t rows = 0;
  const auto parsed = std::from_chars(text.begin(), text.end(), rows);
  if (parsed.ptr != text.end() || rows < 1) {
    throw std::invalid_argument("--rows must be from 1 to 2^31 - 1, and not " + std::string(text));
  }
  return rows;
}

}  // namespace

int main(int argc, char** argv) try {
  benchmark::Initialize(&argc, argv);
  constexpr std::string_view kRowsFlag = "--rows=";
  bool serves = false;
  std::optional<int64_t> rows;
  for (const std::string_view argument : std::span(argv, argc).subspan(1)) {
    if (argument == "--serve") {
      serves = true;
    } else if (argument.starts_with(kRowsFlag)) {
      rows = parse_rows(argument.substr(kRowsFlag.size()));
    } else {
      throw std::invalid_argument("there is no flag " + std::string(argument));
    }
  }

  bench::Benchmarks benchmarks(rows);
  if (serves) {
    bench::serve(benchmarks);
    return EXIT_SUCCESS;
  }
  CompactReporter reporter;
  bool failed = benchmark::RunSpecifiedBenchmarks(&reporter) == 0;
  benchmark::Shutdown();
  for (const bench::Benchmark& one : benchmarks.all()) {
    if (one.failure.empty()) continue;
    std::fprintf(stderr, "%s: %s\n", one.name.c_str(), one.failure.c_str());
    failed = true;
  }
  return failed ? EXIT_FAILURE : EXIT_SUCCESS;
} catch (const std::exception& error) {
  std::fprintf(stderr, "halquant_bench: %s\n", error.what());
  return EXIT_FAILURE;
}
