#include <cstdio>
#include <string>
#include <utility>

#include "bench/harness/runner.h"
#include "cli/commands/commands.h"
#include "cli/commands/goldens.h"
#include "cli/commands/target.h"

namespace cli {
namespace {

using harness::Runner;
using harness::Workload;

// Small enough to be instant, with partial blocks and padded scales in both directions. The 4-bit
// formats get one more column.
constexpr harness::Shape kRaggedShape{259, 1001};

class Checker {
 public:
  // A row of the table for each operator.
  void check_and_time(Runner& runner) {
    // A round is several calls. Only a machine that is slow at them gets no second one.
    constexpr harness::Effort kEffort{.seconds = 0.1, .rounds = 1};
    for (const Workload& workload : harness::every_operator(HQ_BF16, harness::kLargeShape)) {
      const bool right = check(runner, workload);
      const harness::Measurement time = runner.measure(workload, kEffort);
      std::printf("%-31s %-5s %-10s %-11s %9.3f %7.1f %7.0f%%  %s\n", workload.op->name.c_str(),
                  hq_dtype_name(workload.dtype), workload.shape.name().c_str(),
                  runner.target().c_str(), time.seconds() * 1e3, time.gigabytes_per_second(),
                  100 * time.share_of_copy(), right ? "ok" : "WRONG");
      std::fflush(stdout);
    }
  }

  void check_ragged(Runner& runner) {
    for (const hq_dtype dtype : {HQ_F32, HQ_F16, HQ_BF16}) {
      for (const Workload& workload : harness::every_operator(dtype, kRaggedShape)) {
        check(runner, workload);
      }
    }
  }

  void finish() const {
    if (wrong_ > 0) {
      throw Failure(ExitCode::kMismatch, std::to_string(wrong_) + " of " +
                                             std::to_string(checked_) +
                                             " results differ from the goldens");
    }
    std::printf(
        "\nAll %zu results equal the goldens: these, and ragged ones in f32, f16 and bf16.\n",
        checked_);
  }

 private:
  bool check(Runner& runner, const Workload& workload) {
    const std::string fault = goldens_.judge(workload.name(), runner.outputs(workload));
    checked_++;
    if (fault.empty()) return true;
    wrong_++;
    std::fprintf(stderr, "%s/%s: %s\n", runner.target().c_str(), workload.name().c_str(),
                 fault.c_str());
    return false;
  }

  Goldens goldens_{kBuiltInGoldens};
  size_t checked_ = 0;
  size_t wrong_ = 0;
};

}  // namespace

void run_check() {
  auto devices = failing_for_the_target(harness::open_devices);
  std::printf("%-31s %-5s %-10s %-11s %9s %7s %8s  %s\n", "operator", "dtype", "shape", "target",
              "ms", "GB/s", "of copy", "result");
  Checker checker;
  for (auto& device : devices) {
    Runner runner(std::move(device));
    checker.check_and_time(runner);
    checker.check_ragged(runner);
  }
  checker.finish();
}

}  // namespace cli
