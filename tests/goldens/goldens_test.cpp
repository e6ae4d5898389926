// The goldens pin the reference, and the reference pins everything else.
#include "tests/support/goldens.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "tests/reference/producers.h"
#include "tests/support/fixture.h"

namespace {

using namespace support;

testing::AssertionResult matches(const Operand& operand, const Array& golden) {
  const Array& ours = operand.values;
  if (ours.dtype() != golden.dtype() || ours.shape() != golden.shape()) {
    return testing::AssertionFailure()
           << operand.name << " should be " << hq_dtype_name(golden.dtype())
           << to_string(golden.shape());
  }
  for (int64_t i = 0; i < golden.count(); i++) {
    if (ours.bits(i) == golden.bits(i)) continue;
    const bool any_nan = operand.role == Role::kOutputAnyNan;
    if (any_nan && std::isnan(ours.value(i)) && std::isnan(golden.value(i))) continue;
    return testing::AssertionFailure() << operand.name << " at " << i << " has the bits "
                                       << ours.bits(i) << ", not " << golden.bits(i);
  }
  return testing::AssertionSuccess();
}

TEST(Reference, MatchesTheGoldens) {
  const std::vector<Golden> goldens = read_goldens();
  ASSERT_FALSE(goldens.empty());
  for (const Golden& golden : goldens) {
    SCOPED_TRACE(to_string(golden.test_case));
    for (const auto& [name, tensor] : golden.tensors)
      EXPECT_TRUE(golden.test_case.has(name)) << name;
    for (const Operand& operand : golden.test_case.operands) {
      if (operand.role == Role::kScratch) continue;
      EXPECT_TRUE(matches(operand, golden.tensors.at(operand.name)));
    }
  }
}

// The largest difference, as a share of the largest value.
float distance(const Array& ours, const Array& golden) {
  float difference = 0;
  float size = 1;
  for (int64_t i = 0; i < golden.count(); i++) {
    const float here = std::fabs(ours.value(i) - golden.value(i));
    if (std::isnan(here) || here > difference) difference = here;
    size = std::max(size, std::fabs(golden.value(i)));
  }
  return difference / size;
}

// The full-size cases are judged by our model of autograd, so that is pinned here too.
TEST(Reference, HasTheGradientsOfAutograd) {
  int judged = 0;
  for (const Golden& golden : read_goldens()) {
    for (const std::string name : {"y", "dw", "dscale", "doffset"}) {
      if (!golden.yardsticks.contains(name + " truth")) continue;
      SCOPED_TRACE(name + " of " + to_string(golden.test_case));
      const Array& truth = golden.yardsticks.at(name + " truth");
      const Array& baseline = golden.yardsticks.at(name + " baseline");
      const Autograd model = golden.autograd();
      EXPECT_LE(distance(output_named(model.truth, name), truth), 0x1p-23);
      // PyTorch adds in another order, and so may narrow to a neighbouring value.
      EXPECT_LE(distance(output_named(model.baseline, name), baseline),
                baseline.dtype() == HQ_F32 ? 0x1p-14 : 0x1p-7);
      if (name == "y") continue;
      EXPECT_TRUE(passes_pypto_rule(golden.test_case.values(name), truth, baseline));
      judged++;
    }
  }
  EXPECT_GE(judged, 25);
}

TEST(Reference, PassesTheTorchNpuCases) {
  int judged = 0;
  for (const Golden& golden : read_goldens()) {
    if (!golden.yardsticks.contains("torch_npu")) continue;
    const Array ours = golden.test_case.values("codes");
    const Array& theirs = golden.yardsticks.at("torch_npu");
    for (int64_t i = 0; i < ours.count(); i++) {
      ASSERT_NEAR(ours.value(i), theirs.value(i), ours.dtype() == HQ_INT8 ? 1 : 0)
          << to_string(golden.test_case);
    }
    judged++;
  }
  EXPECT_EQ(judged, 2 * HQ_MAX_RANK + 3);
}

TEST(Reference, HasASiluWithinFourStepsOfPyTorchsInF32) {
  int64_t judged = 0;
  for (const Golden& golden : read_goldens()) {
    if (!golden.yardsticks.contains("silu")) continue;
    const Array& theirs = golden.yardsticks.at("silu");
    for (int64_t i = 0; i < theirs.count(); i++, judged++) {
      const float gate = golden.tensors.at("x").value(2 * i);
      const float ours = reference::silu(gate);
      if (std::isnan(ours) && std::isnan(theirs.value(i))) continue;
      ASSERT_NEAR(std::bit_cast<uint32_t>(ours), theirs.bits(i), 4) << "for " << gate;
    }
  }
  EXPECT_GE(judged, 1500);
}

HQ_TARGET_SUITE(Goldens);

TEST_P(Goldens, AreReproduced) {
  for (Golden& golden : read_goldens()) {
    for (Operand& operand : golden.test_case.operands) {
      if (operand.role != Role::kScratch) operand.values = golden.tensors.at(operand.name);
    }
    check(golden.test_case);
  }
}

}  // namespace
