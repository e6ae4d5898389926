// How the runtime treats Ascend: the simulations, and the device in a build without CANN.
#include <algorithm>
#include <cstdlib>
#include <halquant/halquant.hpp>

#include "tests/support/fixture.h"
#include "tests/support/refusals.h"
#include "tests/support/static_cases.h"

namespace {

using namespace support;

std::vector<std::string> simulations() {
  std::vector<std::string> names = all_targets();
  std::erase_if(names, [](const std::string& name) { return !name.ends_with("_sim"); });
  return names;
}

class Simulation : public TargetTest {};
HQ_INSTANTIATE_ON(Simulation, simulations());

TEST_P(Simulation, IsNeverChosenUnlessItIsNamed) {
  if (std::getenv("HALQUANT_TARGET") != nullptr) GTEST_SKIP() << "HALQUANT_TARGET is set";
  const char* chosen = "";
  const hq_status status = hq_context_target(nullptr, &chosen);
  EXPECT_NE(chosen, GetParam());
  if (status != HQ_OK) {
    EXPECT_TRUE(failed_with(status, HQ_ERROR_UNAVAILABLE, "no CPU target"));
  }
}

TEST_P(Simulation, DoesNotStandInForAChip) {
  context.device = halquant::ascend();
  const char* chosen = nullptr;
  EXPECT_TRUE(failed_with(hq_context_target(&context, &chosen), HQ_ERROR_VALUE, "device ascend 0"));
}

TEST(Ascend, IsUnavailableInABuildWithoutIt) {
  if (std::ranges::count(all_targets(), "ascend_a2a3") +
          std::ranges::count(all_targets(), "ascend_a5") >
      0) {
    GTEST_SKIP() << "this build has an Ascend target";
  }
  for (const Case& test_case : every_operator(HQ_BF16, {4, 128})) {
    Trial trial(halquant::Context(), test_case);
    trial.context.device = halquant::ascend();
    for (auto& [name, tensor] : trial.tensors) tensor.device = halquant::ascend();
    expect_refusal(trial, HQ_ERROR_UNAVAILABLE, "no Ascend target");
  }
}

}  // namespace
