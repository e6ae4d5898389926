// How close QAT is to autograd in float64: PyPTO's cases, at full size and under its rule.
#include <cmath>

#include "tests/support/autograd.h"
#include "tests/support/fixture.h"
#include "tests/support/patterns.h"
#include "tests/support/static_inputs.h"

namespace {

using namespace support;

constexpr int64_t kColumns = 2048;

float wide_uniform(Random& random) { return 5 * random.uniform(); }
float narrow_uniform(Random& random) { return 0.001F * random.uniform(); }
float shifted_normal(Random& random) { return 37 + 18 * random.normal(); }
float with_outliers(Random& random) {
  const float value = -20 + 25 * random.normal();
  return random.below(1000) == 0 ? 1000 * value : value;
}

// Upstream draws all three from one random state, so the scales and offsets are the first weights.
QatInputs with_scales(QatInputs in, int64_t count) {
  in.scale = Array::of_values(HQ_BF16, in.weight.values(0, count)).reshaped({count, 1});
  return in;
}

QatInputs drawn_inputs(const Draw& draw, int64_t rows) {
  // The one scale of a tensor has no gradient to test unless it is live.
  uint64_t seed = 0;
  while (sampled(HQ_BF16, {1}, seed, draw).value(0) <= symmetric_options().eps) seed++;
  const Array weight = sampled(HQ_BF16, {rows, kColumns}, seed, draw);
  return {weight, gradient_for(weight), {}};
}

// Every target must give the reference's bytes, so the rule is applied to those, once.
template <typename Options>
void judge_and_add(const Passes<Options>& passes, const QatInputs& in, std::vector<Case>& cases) {
  const Autograd yardstick = autograd(in, passes[kForward].options);
  for (const Case& pass : passes) {
    cases.push_back(pass);
    for (const Operand& operand : pass.operands) {
      if (!is_result(operand)) continue;
      EXPECT_TRUE(passes_pypto_rule(operand.values, output_named(yardstick.truth, operand.name),
                                    output_named(yardstick.baseline, operand.name)))
          << operand.name << " of " << to_string(pass);
    }
  }
}

class QatAccuracy : public TargetTest {
 protected:
  void check_symmetric(const Draw& draw, int64_t rows) {
    check_once(once_for_all_targets([&] {
      const QatInputs per_channel = with_scales(drawn_inputs(draw, rows), rows);
      const QatInputs per_tensor = with_scales(per_channel, 1);
      std::vector<Case> cases;
      judge_and_add(qat_per_channel_cases(per_channel, symmetric_options(4)), per_channel, cases);
      judge_and_add(qat_per_tensor_cases(per_tensor, symmetric_options(8)), per_tensor, cases);
      // Forward beside forward and backward beside backward, which keep their inputs in place.
      std::swap(cases[1], cases[2]);
      return cases;
    }));
  }
};

class LargestQatAccuracy : public QatAccuracy {
 protected:
  void SetUp() override {
    if (!runs_largest_cases()) GTEST_SKIP() << "run scripts/test full";
    QatAccuracy::SetUp();
  }
};

HQ_INSTANTIATE_ON(QatAccuracy, all_targets());
HQ_INSTANTIATE_ON(LargestQatAccuracy, all_targets());

TEST_P(QatAccuracy, PerGroupAtFullSize) {
  check_once(once_for_all_targets([] {
    std::vector<Case> cases;
    for (const auto& [rows, bit] : {std::pair{768, 3}, {1024, 2}}) {
      for (const auto draw : {wide_uniform, narrow_uniform, shifted_normal, with_outliers}) {
        QatInputs in = with_scales(drawn_inputs(draw, rows), rows * kColumns / 128);
        in.offset = in.scale;
        judge_and_add(qat_per_group_cases(in, asymmetric_options(128, bit)), in, cases);
      }
    }
    return cases;
  }));
}

TEST_P(QatAccuracy, WideUniformAtFullSize) { check_symmetric(wide_uniform, 38344); }
TEST_P(QatAccuracy, NarrowUniformAtFullSize) { check_symmetric(narrow_uniform, 38344); }
TEST_P(QatAccuracy, NormalAtFullSize) { check_symmetric(shifted_normal, 38344); }
TEST_P(QatAccuracy, OutliersAtFullSize) { check_symmetric(with_outliers, 38344); }

TEST_P(LargestQatAccuracy, WideUniformAtFullSize) { check_symmetric(wide_uniform, 153376); }
TEST_P(LargestQatAccuracy, NarrowUniformAtFullSize) { check_symmetric(narrow_uniform, 153376); }
TEST_P(LargestQatAccuracy, NormalAtFullSize) { check_symmetric(shifted_normal, 153376); }
TEST_P(LargestQatAccuracy, OutliersAtFullSize) { check_symmetric(with_outliers, 153376); }

TEST(QatAccuracyRule, RefusesEachKindOfError) {
  const auto verdict = [](float truth, const std::vector<float>& ours) -> std::string {
    const Array exact = Array::filled(HQ_F32, {std::ssize(ours)}, truth);
    const auto result = passes_pypto_rule(Array::of_values(HQ_F32, ours), exact, exact);
    return result ? "passes" : result.message();
  };
  EXPECT_EQ(verdict(1, {1.007F, 1, 1, 1}), "passes");
  EXPECT_EQ(verdict(0, {1, 1, 0x1p-16F}), "passes");
  EXPECT_TRUE(verdict(1, {1.008F, 1, 1, 1}).starts_with("the largest"));
  EXPECT_TRUE(verdict(1, {1.005F, 1.005F}).starts_with("the mean"));
  EXPECT_TRUE(verdict(1, {NAN, 1}).starts_with("the mean"));
  EXPECT_TRUE(verdict(100, {100.01F, 100}).starts_with("the RMS"));
  EXPECT_TRUE(verdict(0, {1e-4F, 1e-4F, 1e-4F}).starts_with("the count"));
}

}  // namespace
