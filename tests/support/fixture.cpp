#include "tests/support/fixture.h"

#include <algorithm>
#include <halquant/halquant.hpp>
#include <utility>

namespace support {
namespace {

hq_device_type device_type_of(const std::string& target) {
  hq_device_type type = HQ_CPU;
  halquant::throw_if_failed(hq_target_device_type(target.c_str(), &type));
  return type;
}

std::vector<std::string> targets_on(hq_device_type type) {
  std::vector<std::string> names = all_targets();
  std::erase_if(names, [&](const std::string& name) { return device_type_of(name) != type; });
  return names;
}

std::vector<Sweep::Includes>& all_sweeps() {
  static std::vector<Sweep::Includes> sweeps;
  return sweeps;
}

}  // namespace

Sweep::Sweep(Includes test) : includes(std::move(test)) { all_sweeps().push_back(includes); }

bool Sweep::any_includes(const std::string& kernel) {
  return std::ranges::any_of(all_sweeps(), [&](const Includes& test) { return test(kernel); });
}

std::vector<std::string> all_targets() { return halquant::targets(); }
std::vector<std::string> cpu_targets() { return targets_on(HQ_CPU); }
std::vector<std::string> cuda_targets() { return targets_on(HQ_CUDA); }

std::vector<std::string> kernels_of(const std::string& target) {
  std::vector<std::string> names;
  for (int32_t i = 0; hq_target_kernel_name(target.c_str(), i) != nullptr; i++) {
    names.emplace_back(hq_target_kernel_name(target.c_str(), i));
  }
  return names;
}

void TargetTest::SetUp() {
  context.device = {device_type_of(GetParam()), 0};
  context.target = GetParam().c_str();
  const char* chosen = nullptr;
  const hq_status status = hq_context_target(&context, &chosen);
  if (status == HQ_ERROR_UNAVAILABLE) GTEST_SKIP() << hq_last_error();
  ASSERT_EQ(status, HQ_OK) << hq_last_error();
  ASSERT_EQ(chosen, GetParam());
}

void TargetTest::TearDown() {
  if (failures_ > kFailuresShown)
    ADD_FAILURE() << failures_ - kFailuresShown << " more runs failed";
}

void TargetTest::check(const Case& test_case) {
  for (const Edge edge : {Edge::kEnd, Edge::kStart}) {
    const int earlier_failures = failures_;
    Trial trial(context, test_case, edge);
    check(trial);
    if (!trial.inputs_untouched()) report(trial.description() + "\nan input was written to");
    if (failures_ > earlier_failures) return;
  }
}

void TargetTest::check_with_each_thread_count(const Case& test_case) {
  Trial trial(context, Case());
  for (const int64_t threads : {1, 2, 7, 7}) {
    trial.context.threads = threads;
    trial.load(test_case);
    check(trial);
  }
}

void TargetTest::check_once(const std::vector<Case>& cases) {
  Trial trial(context, Case());
  for (const Case& test_case : cases) {
    trial.load(test_case);
    check(trial);
  }
}

void TargetTest::check(Trial& trial) {
  trial.run();
  kernels_reached_.insert(trial.kernels().begin(), trial.kernels().end());
  report(trial.faults());
}

void TargetTest::expect_all_reached(const Sweep& sweep) const {
  std::vector<std::string> kernels = kernels_of(GetParam());
  std::erase_if(kernels, std::not_fn(sweep.includes));
  EXPECT_FALSE(kernels.empty()) << "the sweep includes no kernel";
  std::erase_if(kernels, [&](const std::string& name) { return kernels_reached_.contains(name); });
  EXPECT_EQ(kernels, std::vector<std::string>()) << "no case reached these kernels";
}

void TargetTest::report(const std::string& faults) {
  if (!faults.empty() && ++failures_ <= kFailuresShown) ADD_FAILURE() << faults;
}

const std::any& TargetTest::remembered(const std::function<std::any()>& make) {
  static std::string owner;
  static std::any value;
  const testing::TestInfo& info = *testing::UnitTest::GetInstance()->current_test_info();
  std::string test = std::string(info.test_suite_name()) + "." + info.name();
  test.erase(test.rfind('/'));
  if (test != owner || !value.has_value()) {
    value.reset();  // first, so that two never have to fit in memory
    value = make();
    owner = test;
  }
  return value;
}

}  // namespace support
