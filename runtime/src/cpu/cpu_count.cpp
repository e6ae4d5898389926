#include "cpu/cpu_count.h"

#include <sched.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <string>

#include "arguments.h"
#include "lazy.h"
#include "status.h"
#include "tensor.h"

namespace hq::cpu {
namespace {

constexpr int64_t kMostThreads = 1024;

int64_t affinity_count() {
  std::array<cpu_set_t, 8> sets{};
  if (sched_getaffinity(0, sizeof sets, sets.data()) != 0) return 1;
  return CPU_COUNT_S(sizeof sets, sets.data());
}

// cgroup v2 has both numbers in one file, with "max" for no limit. v1 has two files, and -1.
int64_t quota_of(const std::string& root, const std::string& group) {
  const std::string mount = root + "/sys/fs/cgroup";
  int64_t quota = 0;
  int64_t period = 0;
  if (!(std::ifstream(mount + group + "/cpu.max") >> quota >> period)) {
    std::ifstream(mount + "/cpu" + group + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(mount + "/cpu" + group + "/cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? ceil_div(quota, period) : kMostThreads;
}

}  // namespace

// A limit may be set on the process's group or on any above it.
int64_t container_quota(const std::string& root) {
  int64_t limit = quota_of(root, "");
  std::ifstream groups(root + "/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    const bool limits_cpu = line.starts_with("0::") || line.find(":cpu:") != std::string::npos ||
                            line.find(":cpu,") != std::string::npos;
    const size_t path = line.find('/');
    if (!limits_cpu || path == std::string::npos) continue;
    for (std::string group = line.substr(path); !group.empty(); group.erase(group.rfind('/'))) {
      limit = std::min(limit, quota_of(root, group));
    }
  }
  return limit;
}

int64_t thread_limit(const hq_context& context) {
  if (context.threads > 0) return std::min(context.threads, kMostThreads);
  static constinit Lazy<const int64_t> quota;
  return std::min({affinity_count(), quota.get([] { return container_quota(""); }), kMostThreads});
}

}  // namespace hq::cpu

hq_status hq_context_threads(const hq_context* context, int64_t* threads) {
  return hq::guarded(__func__, [&] {
    hq::require("threads", threads) = hq::cpu::thread_limit(hq::read_context(context, {HQ_CPU, 0}));
  });
}
