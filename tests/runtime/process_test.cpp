// What the library does to the process that it lives in: forks, cores, memory and exit.
#include <malloc.h>
#include <sched.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <filesystem>
#include <fstream>
#include <thread>
#include <vector>

#include "bench/harness/cuda.h"
#include "runtime/src/cpu/cpu_count.h"
#include "tests/support/dynamic_cases.h"
#include "tests/support/fixture.h"
#include "tests/support/patterns.h"
#include "tests/support/static_cases.h"

namespace {

using namespace support;
namespace fs = std::filesystem;

// Enough work for four threads.
Trial parallel_trial() {
  Trial trial(halquant::Context(), fp8_quant_case(normal(HQ_BF16, {256, 1024})));
  trial.context.threads = 4;
  return trial;
}

// Calls without a pause, until it is destroyed.
std::jthread keep_calling(Trial& trial) {
  trial.context.observer = nullptr;  // It takes a lock.
  return std::jthread([&trial](const std::stop_token& stop) {
    while (!stop.stop_requested()) trial.call(&trial.context, trial.tensors);
  });
}

// The scheduler's counters for each of the library's threads. Any time on a CPU changes them.
std::vector<std::string> pool_activity() {
  std::vector<std::string> threads;
  for (const fs::path& task : fs::directory_iterator("/proc/self/task")) {
    std::ifstream status(task / "status");
    std::string line;
    if (!std::getline(status, line) || line != "Name:\thalquant") continue;
    std::string& activity = threads.emplace_back();
    while (std::getline(status, line)) {
      if (line.starts_with("State") || line.find("ctxt_switches") != std::string::npos)
        activity += line;
    }
  }
  return threads;
}

bool exits_cleanly(pid_t child) {
  int status = -1;
  return waitpid(child, &status, 0) == child && status == 0;
}

TEST(Process, AForkedChildCallsAgainWhateverTheParentWasDoing) {
  Trial in_child = parallel_trial();
  Trial in_parent = parallel_trial();
  ASSERT_EQ(in_parent.run(), HQ_OK);
  const std::jthread busy = keep_calling(in_parent);
  for (int round = 0; round < 20; round++) {
    const pid_t child = fork();
    if (child == 0) {
      alarm(60);  // A hang becomes a failure.
      in_child.run();
      _exit(in_child.faults().empty() && pool_activity().size() == 3 ? 0 : 1);
    }
    ASSERT_TRUE(exits_cleanly(child));
  }
}

// Forks for as long as another thread is in its first call, and calls in each child.
bool children_of_a_first_call_work(Trial& trial) {
  const auto call = [&] { return trial.call(&trial.context, trial.tensors) == HQ_OK; };
  std::atomic<bool> started = false;
  std::atomic<bool> finished = false;
  const std::jthread first([&] {
    started = true;
    call();
    finished = true;
  });
  while (!started) std::this_thread::yield();
  std::vector<pid_t> children;
  while (!finished && children.size() < 20) {
    children.push_back(fork());
    if (children.back() != 0) continue;
    alarm(60);
    _exit(call() ? 0 : 1);
  }
  return std::ranges::all_of(children, exits_cleanly);
}

TEST(Process, AChildForkedDuringTheFirstCallWorks) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");  // A new process, which has made no call.
  const auto try_often = [] {
    Trial trial = parallel_trial();
    trial.context.threads = 0;  // So that the call looks up the cgroup's quota.
    trial.context.observer = nullptr;
    for (int round = 0; round < 50; round++) {
      const pid_t untouched = fork();
      if (untouched == 0) _exit(children_of_a_first_call_work(trial) ? 0 : 1);
      if (!exits_cleanly(untouched)) _exit(1);
    }
    _exit(0);
  };
  EXPECT_EXIT(try_often(), testing::ExitedWithCode(0), "");
}

TEST(Process, IdleThreadsDoNotRun) {
  ASSERT_EQ(parallel_trial().run(), HQ_OK);
  const auto is_asleep = [](const std::string& thread) { return thread.starts_with("State:\tS"); };
  // They may still be on their way to sleep.
  for (int tries = 0; tries < 100; tries++) {
    const std::vector<std::string> before = pool_activity();
    ASSERT_GE(before.size(), 3);
    std::this_thread::sleep_for(std::chrono::milliseconds(300));
    if (std::ranges::all_of(before, is_asleep) && pool_activity() == before) return;
  }
  FAIL() << "the threads keep running";
}

TEST(Process, ExitsCleanlyInTheMiddleOfACall) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto exit_while_calling = [] {
    Trial trial = parallel_trial();
    const std::jthread busy = keep_calling(trial);
    while (pool_activity().empty()) std::this_thread::yield();
    std::exit(7);
  };
  EXPECT_EXIT(exit_while_calling(), testing::ExitedWithCode(7), "^$");
}

TEST(Process, TheThreadCountFollowsTheAffinity) {
  const int64_t usual = halquant::Context().chosen_threads();
  if (usual == 1) GTEST_SKIP() << "there is only one CPU";
  std::jthread([] {
    cpu_set_t one{};
    CPU_SET(sched_getcpu(), &one);
    ASSERT_EQ(sched_setaffinity(0, sizeof one, &one), 0);
    EXPECT_EQ(halquant::Context().chosen_threads(), 1);
  }).join();
  EXPECT_EQ(halquant::Context().chosen_threads(), usual);
}

int64_t quota_with(const std::map<std::string, std::string>& files) {
  const fs::path root = testing::TempDir() + "halquant-root-" + std::to_string(getpid());
  for (const auto& [name, text] : files) {
    create_directories((root / name).parent_path());
    std::ofstream(root / name) << text;
  }
  const int64_t quota = hq::cpu::container_quota(root);
  remove_all(root);
  return quota;
}

TEST(Process, TheThreadCountFollowsTheTightestCgroup) {
  EXPECT_EQ(quota_with({{"sys/fs/cgroup/cpu.max", "250000 100000\n"}}), 3);
  EXPECT_EQ(quota_with({{"proc/self/cgroup", "0::/pod/job\n"},
                        {"sys/fs/cgroup/pod/cpu.max", "400000 100000\n"},
                        {"sys/fs/cgroup/pod/job/cpu.max", "max 100000\n"}}),
            4);
  EXPECT_EQ(quota_with({{"proc/self/cgroup", "5:memory:/other\n4:cpu,cpuacct:/job\n"},
                        {"sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n"},
                        {"sys/fs/cgroup/cpu/job/cpu.cfs_quota_us", "50000\n"},
                        {"sys/fs/cgroup/cpu/job/cpu.cfs_period_us", "100000\n"}}),
            1);
  EXPECT_EQ(quota_with({{"sys/fs/cgroup/cpu.max", "max 100000\n"}}), 1024);
}

int64_t host_bytes_in_use() {
  const struct mallinfo2 heap = mallinfo2();
  return static_cast<int64_t>(heap.uordblks + heap.hblkhd);
}

int64_t device_bytes_in_use(hq_device device) {
  if (device.type != HQ_CUDA) return 0;
  size_t unused = 0;
  size_t total = 0;
  harness::cuda::synchronize(device);
  harness::cuda::call(harness::cuda::Entry<size_t*, size_t*>("cuMemGetInfo_v2"), &unused, &total);
  return static_cast<int64_t>(total - unused);
}

HQ_TARGET_SUITE(Leaks);

TEST_P(Leaks, ManyCallsKeepNoMemory) {
  // A simulation spends a millisecond on a call.
  const int64_t calls = GetParam().ends_with("_sim") ? 10'000 : 100'000;
  std::vector<Trial> trials;
  for (const Case& test_case : every_operator(HQ_BF16, {2, 128}))
    trials.emplace_back(context, test_case);
  // Every fourth one fails.
  const auto call_all = [&] {
    for (int64_t n = 0; n < calls; n++) {
      const Trial& trial = trials[n / 4 % trials.size()];
      ASSERT_EQ(trial.call(&context, n % 4 == 0 ? Tensors() : trial.tensors) == HQ_OK, n % 4 != 0);
    }
  };
  // A leak shows in every round. Loading kernels shows in the first, and other programs on a GPU
  // in some.
  std::string growth;
  for (int round = 0; round < 5; round++) {
    const int64_t device_before = device_bytes_in_use(context.device);
    const int64_t host_before = host_bytes_in_use();
    ASSERT_NO_FATAL_FAILURE(call_all());
    const int64_t device = device_bytes_in_use(context.device) - device_before;
    const int64_t host = host_bytes_in_use() - host_before;
    if (host < 4096 && device <= 0) return;
    growth +=
        "\n" + std::to_string(host) + " on the host, " + std::to_string(device) + " on the device";
  }
  FAIL() << "bytes in use grew by" << growth;
}

}  // namespace
