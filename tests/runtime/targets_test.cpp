// Which target a call runs on, and what happens when it cannot.
#include <cstdlib>
#include <iostream>

#include "tests/support/dynamic_cases.h"
#include "tests/support/fixture.h"
#include "tests/support/patterns.h"
#include "tests/support/refusals.h"
#include "tests/support/static_cases.h"

namespace {

using namespace support;

hq_status choose(hq_device device, const char* target, const char** chosen) {
  halquant::Context context(device);
  context.target = target;
  return hq_context_target(&context, chosen);
}

bool can_run(hq_device device, const char* target) {
  const char* chosen = nullptr;
  return choose(device, target, &chosen) == HQ_OK;
}

// "ran on <target>", or "status <n>: <message>".
std::string outcome_of_a_call(const char* target) {
  halquant::Context context;
  context.target = target;
  std::string outcome;
  context.observer_state = &outcome;
  context.observer = [](void* state, const char* ran_on, const char*) {
    *static_cast<std::string*>(state) = std::string("ran on ") + ran_on;
  };
  const float value = 1;
  uint8_t code = 0;
  const halquant::Tensor x(&value, HQ_F32, {1});
  const halquant::Tensor codes(&code, HQ_E4M3, {1});
  const hq_status status = hq_encode(&context, &x, &codes);
  return status == HQ_OK ? outcome : "status " + std::to_string(status) + ": " + hq_last_error();
}

// HALQUANT_TARGET is read once, so each value needs a process of its own.
void expect_outcome(const std::string& variable, const char* target, const std::string& pattern) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(
      {
        setenv("HALQUANT_TARGET", variable.c_str(), 1);
        std::cerr << outcome_of_a_call(target) << ";";
        std::_Exit(0);
      },
      testing::ExitedWithCode(0), pattern);
}

// Nothing here may ask the library for a target before expect_outcome() has set the variable.
class TargetVariable : public testing::TestWithParam<std::string> {};
HQ_INSTANTIATE_ON(TargetVariable, cpu_targets());

TEST_P(TargetVariable, ForcesTheTargetOrSaysWhyNot) {
  const std::string& target = GetParam();
  expect_outcome(target, nullptr, "ran on " + target + ";|status 5: .*" + target);
}

TEST_P(TargetVariable, YieldsToTheContext) {
  const std::string baseline = cpu_targets().front();
  expect_outcome(GetParam(), baseline.c_str(), "ran on " + baseline + ";");
}

TEST(Targets, AnUnknownNameInTheVariableIsAnError) {
  expect_outcome("z80", nullptr, "status 5: .*(HALQUANT_TARGET.*z80|z80.*HALQUANT_TARGET)");
}

TEST(Targets, AnEmptyVariableIsAsIfUnset) { expect_outcome("", nullptr, "ran on "); }

TEST(Targets, TheVariableLeavesTheOtherKindOfDeviceAlone) {
  expect_outcome("cuda", nullptr, "ran on ");
}

TEST(Targets, TheDefaultIsTheBestThatCanRun) {
  if (std::getenv("HALQUANT_TARGET") != nullptr) GTEST_SKIP() << "HALQUANT_TARGET is set";
  std::string best;
  for (const char* target : {"x86_64", "avx2", "avx512", "neon", "neon_fp16"}) {
    if (can_run(halquant::kCpu, target)) best = target;
  }
  EXPECT_EQ(halquant::Context().chosen_target(), best);
  EXPECT_EQ(outcome_of_a_call(nullptr), "ran on " + best);
}

TEST(Targets, EachListsItsKernelsOnce) {
  ASSERT_FALSE(all_targets().empty());
  for (const std::string& target : all_targets()) {
    const std::vector<std::string> kernels = kernels_of(target);
    EXPECT_FALSE(kernels.empty()) << target;
    EXPECT_EQ(std::set(kernels.begin(), kernels.end()).size(), kernels.size()) << target;
    EXPECT_EQ(hq_target_kernel_name(target.c_str(), -1), nullptr);
  }
  EXPECT_EQ(hq_target_name(-1), nullptr);
}

TEST(Targets, AnUnknownNameIsAnError) {
  const char* chosen = nullptr;
  hq_device_type type = HQ_CPU;
  EXPECT_TRUE(failed_with(choose(halquant::kCpu, "z80", &chosen), HQ_ERROR_UNAVAILABLE, "z80"));
  EXPECT_TRUE(failed_with(hq_target_device_type("z81", &type), HQ_ERROR_UNAVAILABLE, "z81"));
  EXPECT_EQ(hq_target_kernel_name("z80", 0), nullptr);
  EXPECT_EQ(hq_target_kernel_name(nullptr, 0), nullptr);
}

TEST(Targets, ATargetOfAnotherDeviceIsAnError) {
  const char* chosen = nullptr;
  EXPECT_TRUE(failed_with(choose(halquant::kCpu, "cuda", &chosen), HQ_ERROR_VALUE, "cuda"));
}

TEST(Targets, WithoutAGpuCudaIsUnavailable) {
  if (can_run(halquant::cuda(), "cuda")) GTEST_SKIP() << "this machine has a GPU";
  const char* chosen = nullptr;
  EXPECT_TRUE(
      failed_with(choose(halquant::cuda(), nullptr, &chosen), HQ_ERROR_UNAVAILABLE, "CUDA"));
  for (const Case& test_case : every_operator(HQ_BF16, {4, 128})) {
    Trial trial(halquant::Context(), test_case);
    trial.context.device = halquant::cuda();
    for (auto& [name, tensor] : trial.tensors) tensor.device = halquant::cuda();
    expect_refusal(trial, HQ_ERROR_UNAVAILABLE, "CUDA");
  }
}

HQ_TARGET_SUITE(NullContext);

TEST_P(NullContext, MeansTheDeviceOfTheFirstTensor) {
  for (Case test_case : every_operator(HQ_F32, {16, 256})) {
    test_case.call = [call = test_case.call](const hq_context*, const Tensors& tensors) {
      return call(nullptr, tensors);
    };
    check(test_case);
  }
}

}  // namespace
