// The goldens pin the reference, and the reference pins everything else.
#include "tests/support/goldens.h"

#include <cmath>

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
    ASSERT_EQ(golden.test_case.operands.size(), golden.tensors.size());
    for (const Operand& operand : golden.test_case.operands) {
      EXPECT_TRUE(matches(operand, golden.tensors.at(operand.name)));
    }
  }
}

HQ_TARGET_SUITE(Goldens);

TEST_P(Goldens, AreReproduced) {
  for (Golden& golden : read_goldens()) {
    for (Operand& operand : golden.test_case.operands) {
      operand.values = golden.tensors.at(operand.name);
    }
    check(golden.test_case);
  }
}

}  // namespace
