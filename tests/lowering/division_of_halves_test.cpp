// The CUDA kernels divide f16 and bf16 values by two products. Before its last rounding the result
// is within 2^-20 ulp of the quotient, so it is the right float or its neighbour. A neighbour has
// another code only if one of the two is a tie between codes. All quotients near those are tried.
#include <bit>
#include <cmath>
#include <compare>

#include "tests/support/dynamic_cases.h"
#include "tests/support/fixture.h"

namespace {

using namespace support;

constexpr int kSignificands = 1024;  // Of f16, which has those of bf16 among them.
constexpr int kTies = 256;           // Of 9 bits. int8's have 8, and FP8's fewer.
constexpr int kReach = 8;            // Divisors further away move the quotient by several ulp.

float moved(float value, int steps) {
  return std::bit_cast<float>(std::bit_cast<int>(value) + steps);
}

float by_two_products(float x, float s) {
  const float rounded = 1 / s;
  const float high = moved(rounded, -1);
  return std::fma(x, high, x * (std::fma(-s, high, 1.0F) * rounded));
}

TEST(DivisionOfHalves, KeepsEveryQuotientOnItsSideOfATieBetweenCodes) {
  int64_t wrong = 0;
  int64_t wrong_by_one_product = 0;
  for (int significand = kSignificands; significand < 2 * kSignificands; significand++) {
    const auto x = static_cast<float>(significand);
    for (int tie = kTies; tie < 2 * kTies; tie++) {
      for (int steps = -kReach; steps <= kReach; steps++) {
        const float s = moved(x / static_cast<float>(tie), steps);
        const auto side_of = [&](float quotient) { return quotient <=> static_cast<float>(tie); };
        wrong += side_of(by_two_products(x, s)) != side_of(x / s) ? 1 : 0;
        wrong_by_one_product += side_of(x * (1 / s)) != side_of(x / s) ? 1 : 0;
      }
    }
  }
  EXPECT_EQ(wrong, 0);
  EXPECT_GT(wrong_by_one_product, 10'000);
}

class QuotientsOfHalves : public TargetTest {
 protected:
  // Every value below 64 * 2^exponent and within 2^-7 of it, and both zeros, under the scale `s`.
  void check_scale(hq_dtype dtype, int exponent, float s) {
    std::vector<float> values{0.0F, -0.0F};
    const int count = dtype == HQ_F16 ? kSignificands : 128;
    for (int n = 0; std::ssize(values) < 7 * count; n++) {
      const float value =
          std::ldexp(static_cast<float>(count + n % count) / static_cast<float>(count),
                     exponent + 5 - n / count);
      values.push_back(n % 3 == 0 ? -value : value);
    }
    const Array x = Array::of_values(dtype, values);
    for (const auto& [block, format] : {std::pair{kWholeRow, HQ_INT8}, {kBlock1x128, HQ_E4M3}}) {
      hq_quantize_options options = quantize_options(block, HQ_RULE_DIVIDE, format);
      options.scale_max = 64;
      options.amax_floor = std::ldexp(s, exponent + 6);
      check_once({quantize_case(x, options)});
    }
  }
};

HQ_INSTANTIATE_ON(QuotientsOfHalves, cuda_targets());

TEST_P(QuotientsOfHalves, NearATieAreExact) {
  for (const hq_dtype dtype : {HQ_F16, HQ_BF16}) {
    for (const float s : {1.0F, 1.5F, 1.75F, 4.0F / 3, 128.0F / 75, 40.0F / 27}) {
      for (int steps = 0; steps < 4; steps++)
        check_scale(dtype, 0, moved(s, s > 1 ? steps - 1 : steps));
    }
  }
}

// The two products are for scales from 2^-126 to 2^96.
TEST_P(QuotientsOfHalves, AreExactOnBothSidesOfTheLimits) {
  for (const int exponent : {-130, -127, -126, -125, 95, 96, 97, 103, 120}) {
    for (const float s : {1.0F, 4.0F / 3, 1.5F, moved(2, -1)}) check_scale(HQ_BF16, exponent, s);
  }
}

}  // namespace
