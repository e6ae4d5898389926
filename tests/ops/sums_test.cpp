// A sum depends on its terms alone, and stays close to the exact one.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "tests/reference/sum.h"
#include "tests/support/fixture.h"
#include "tests/support/patterns.h"
#include "tests/support/producer_cases.h"
#include "tests/support/producer_inputs.h"
#include "tests/support/static_inputs.h"

namespace {

using namespace support;
using Terms = std::vector<float>;

// Every weight clamps to a level of 1, so each of these sums is that of the rows of g.
struct Summing {
  explicit Summing(const Array& g) {
    const Array ones = Array::filled(HQ_F32, {g.rows(), 1}, 1);
    const QatInputs in{Array::filled(g.dtype(), g.shape(), 1000), g, ones, ones};
    SymmetricOptions options = symmetric_options();
    options.max_v = 1;
    cases.emplace_back(qat_per_channel_cases(in, options)[kBackward], "dscale");
    cases.emplace_back(qat_per_group_cases(in, asymmetric_options(g.columns()))[kBackward],
                       "doffset");
    if (g.rows() == 1) cases.emplace_back(qat_per_tensor_cases(in, options)[kBackward], "dscale");
  }

  explicit Summing(const Terms& terms)
      : Summing(Array::of_values(HQ_F32, terms).reshaped({1, std::ssize(terms)})) {}

  std::vector<std::pair<Case, std::string>> cases;  // each with the operand that holds the sum
};

// Each is hard for a different way of adding.
std::vector<Terms> hard_terms(int64_t count) {
  Terms lost(count, 0x1p-25F);
  lost[0] = 1;
  Terms runs_lost(count, 0x1p-32F);
  runs_lost[0] = 1;
  Terms cancelling = normal(HQ_F32, {count}).values(0, count);
  for (int64_t i = 0; i < count / 2; i++) cancelling[count - 1 - i] = 1e-4F - cancelling[i];
  Terms scattered = cancelling;
  Random random(count);
  for (float& term : scattered) term = std::ldexp(term, static_cast<int>(random.below(80)) - 40);
  return {Terms(count, 0.1F), lost, runs_lost, cancelling, scattered};
}

bool is_within_the_bound(float sum, const Terms& terms) {
  double exact = 0;
  double magnitudes = 0;
  for (const float term : terms) {
    exact += term;
    magnitudes += std::fabs(term);
  }
  return std::fabs(sum - exact) <= 0x1p-20 * magnitudes;
}

Array row_of(const Array& matrix, int64_t row) {
  const int64_t columns = matrix.columns();
  Array result(matrix.dtype(), {1, columns});
  for (int64_t i = 0; i < columns; i++) result.set_bits(i, matrix.bits(row * columns + i));
  return result;
}

HQ_TARGET_SUITE(Sums);

TEST(SumBound, IsTooTightForAPlainLoop) {
  const Terms terms = hard_terms(1000).front();
  EXPECT_FALSE(is_within_the_bound(std::accumulate(terms.begin(), terms.end(), 0.0F), terms));
}

// The target must give the case's bytes, so the bound is applied to those.
TEST_P(Sums, AreWithinTheBoundOfFloat64) {
  for (const int64_t count : {100, 1000, 8193, 70001, 1 << 20}) {
    for (const Terms& terms : hard_terms(count)) {
      for (const auto& [test_case, sum] : Summing(terms).cases) {
        check_once({test_case});
        EXPECT_TRUE(is_within_the_bound(test_case.values(sum).value(0), terms))
            << to_string(test_case);
      }
    }
  }
}

// Within a run, between runs, and between the pieces of a tensor.
TEST_P(Sums, OverflowToInfinity) {
  for (const int64_t last : {1, 200, 9000}) {
    for (const float huge : {3e38F, -3e38F}) {
      Terms terms(last + 30, 1);
      terms[0] = terms[last] = huge;
      for (const auto& [test_case, sum] : Summing(terms).cases) {
        check(test_case.with_values(sum, Array::filled(HQ_F32, {1, 1}, huge * INFINITY)));
      }
    }
  }
}

// With one term a run, the tree does nothing, and only the compensation can keep the 1.
// The longer step does the same to the runs of a tensor's pieces.
TEST_P(Sums, KeepWhatALargeRunWouldSwallow) {
  for (const int64_t step : {128, 128 * 8192}) {
    Terms terms(3 * step, 0);
    terms[0] = 0x1p30F;
    terms[step] = 1;
    terms[2 * step] = -0x1p30F;
    for (const auto& [test_case, sum] : Summing(terms).cases) {
      check_once({test_case.with_values(sum, Array::filled(HQ_F32, {1, 1}, 1))});
    }
  }
}

// A tree loses each of these small terms. The last two start runs of their own, and are kept.
TEST(SumOfANorm, GivesAWorkedExample) {
  Terms terms(32769, 0);
  terms[0] = 1;
  for (size_t i = 1; i < terms.size(); i *= 2) terms[i] = 0x1p-24F;
  EXPECT_EQ(reference::ordered_sum(terms, reference::kRmsNormRun), 1 + 0x1p-23F);
}

TEST_P(Sums, OfTheNormsAreTreesOver16384Terms) {
  for (const hq_dtype dtype : kFloatTypes) {
    for (const int64_t width : {4096, 16400, dtype == HQ_F16 ? 32770 : 49168}) {
      const Array x = row_that_shows_its_runs(dtype, width);
      RmsNormInputs in = rms_norm_inputs(x, {HQ_F32, 0, HQ_F32, HQ_F32});
      in.gamma = gamma_near_ties(in, 0, HQ_INT8);
      check_once({rms_norm_case(in, HQ_INT8, rms_norm_options(0))});

      const Producer norm =
          rms_norm({x, gamma_near_ties_of_y(x, 0)}, {.epsilon = 0, .returns_y = true});
      for (const Quantizing& how : quantizings_of_each_kernel()) {
        if (dtype != HQ_F32 || !how.is_fused(HQ_F16)) check_once({norm.into(how)});
      }
    }
  }
}

TEST_P(Sums, ARowAloneGivesWhatItGivesInABatch) {
  constexpr int64_t kRows = 37;
  for (const int64_t width : {3, 32, 64, 100, 128, 256, 1001, 4096}) {
    for (const Case& batch : static_operators_on(normal(HQ_F32, {kRows, width}))) {
      const bool sums_rows =
          batch.has("codes") || (batch.has("dscale") && !batch.has("workspace") &&
                                 batch.values("dscale").rows() == kRows);
      if (!sums_rows) continue;
      check(batch);
      for (const int64_t row : {0, 17, 36}) {
        Case alone = batch;
        for (const Operand& operand : batch.operands) {
          if (operand.values.rows() != kRows) continue;
          alone = alone.with_values(operand.name, row_of(operand.values, row));
        }
        check(alone);
      }
    }
  }
}

// In f32, where no narrowing hides the order.
TEST_P(Sums, NeitherThreadsNorRepeatsChangeThem) {
  for (const Shape& shape : {Shape{1, 1000003}, {3, 300000}, {515, 2048}, {8001, 100}}) {
    for (const auto& [test_case, sum] : Summing(normal(HQ_F32, shape)).cases) {
      check_with_each_thread_count(test_case);
    }
  }
}

}  // namespace
