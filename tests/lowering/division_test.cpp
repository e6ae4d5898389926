// The CUDA kernels divide many values by one number through its reciprocal, with one correction.
// That leaves an error far below 2^-20 ulp before the last rounding, so it can go wrong only for a
// quotient which is closer than that to a tie. All such pairs of significands are tried here.
#include <bit>
#include <cmath>
#include <limits>

#include "tests/reference/parallel.h"
#include "tests/support/fixture.h"
#include "tests/support/patterns.h"
#include "tests/support/static_inputs.h"

namespace {

using namespace support;

constexpr int64_t kLeast = 1 << 23;  // significands are the integers from here to twice this

struct Pair {
  float x;
  float s;
};

float by_shortcut(float x, float s, float reciprocal) {
  const float q = x * reciprocal;
  const float e = std::fma(q, s, -x);
  return std::fma(-e, reciprocal, q);
}

// Modulo 2^32. An odd number is its own inverse to 3 bits, and each step doubles them.
uint32_t inverse_of_odd(uint32_t odd) {
  uint32_t inverse = odd;
  for (int step = 0; step < 4; step++) inverse *= 2 - odd * inverse;
  return inverse;
}

// A tie is m / 2^b for an odd m of 25 bits, with b = 24 above 1 and b = 25 below. It lies
// |k| / (2 s) ulp from x / s, where k = m s - x 2^b. So this solves m s = k modulo 2^b for each
// |k| <= s / 2^19. As m is odd, k has exactly the factors of 2 that s has.
template <typename Visit>
void for_each_hard_dividend(int64_t s, const Visit& visit) {
  const int twos = std::countr_zero(static_cast<uint64_t>(s));
  const int64_t inverse = inverse_of_odd(static_cast<uint32_t>(s >> twos));
  const int64_t most = (s >> 19) >> twos;
  for (const int b : {24, 25}) {
    const int64_t period = int64_t{1} << (b - twos);
    for (int64_t odd = -most | 1; odd <= most; odd += 2) {
      const int64_t first = 2 * kLeast + ((odd * inverse - 2 * kLeast) & (period - 1));
      for (int64_t m = first; m < 4 * kLeast; m += period) {
        const int64_t x = (m * s - (odd << twos)) >> b;
        if (x >= kLeast && x < 2 * kLeast) visit(x);
      }
    }
  }
}

TEST(Division, TheSearchFindsWhatTryingEveryDividendFinds) {
  for (const int64_t s : {0x800001, 0xB504F3, 0xC90FDA, 0xDDB3D4, 0xF00008, 0xFFFFF0, 0xFFFFFF}) {
    std::set<int64_t> tried;
    for (int64_t x = kLeast; x < 2 * kLeast; x++) {
      const int64_t from_tie = (x << (x >= s ? 24 : 25)) % (2 * s) - s;
      if (std::abs(from_tie) << 19 <= s) tried.insert(x);
    }
    std::set<int64_t> solved;
    for_each_hard_dividend(s, [&](int64_t x) { solved.insert(x); });
    EXPECT_FALSE(tried.empty()) << s;
    EXPECT_EQ(solved, tried) << s;
  }
}

TEST(Division, TheShortcutIsExactForEveryQuotientNearATie) {
  constexpr int64_t kDivisorsAtATime = 1 << 12;
  struct Counts {
    int64_t tried = 0;
    int64_t wrong = 0;
    int64_t wrong_uncorrected = 0;
  };
  std::vector<Counts> parts(kLeast / kDivisorsAtATime);
  reference::parallel_for(std::ssize(parts), kDivisorsAtATime, [&](int64_t part) {
    Counts counts;
    for (int64_t i = 0; i < kDivisorsAtATime; i++) {
      const int64_t divisor = kLeast + part * kDivisorsAtATime + i;
      const auto s = static_cast<float>(divisor);
      const float reciprocal = 1 / s;
      for_each_hard_dividend(divisor, [&](int64_t dividend) {
        const auto x = static_cast<float>(dividend);
        counts.tried++;
        counts.wrong += by_shortcut(x, s, reciprocal) != x / s ? 1 : 0;
        counts.wrong_uncorrected += x * reciprocal != x / s ? 1 : 0;
      });
    }
    parts[part] = counts;
  });
  const auto total = [&](int64_t Counts::* field) {
    int64_t sum = 0;
    for (const Counts& counts : parts) sum += counts.*field;
    return sum;
  };
  EXPECT_EQ(total(&Counts::wrong), 0);
  EXPECT_GT(total(&Counts::tried), 100'000'000);
  EXPECT_GT(total(&Counts::wrong_uncorrected), 10'000'000);
}

float without_underflow(float x, float s) {
  const float reciprocal = 1 / s;
  const float q = x * reciprocal;
  return std::fma(-std::fma(q, s * 0x1p48F, -x * 0x1p48F), reciprocal * 0x1p-48F, q);
}

// x / s lies beside a tie between subnormals, as near as a float s can put it.
TEST(Division, ALargerExcessIsExactForSubnormalQuotients) {
  int64_t wrong = 0;
  int64_t wrong_by_the_shortcut = 0;
  Random random(0);
  for (int n = 0; n < 1'000'000; n++) {
    const double tie = static_cast<double>(random.below(int64_t{2} << n % 23)) + 0.5;
    const auto units = static_cast<float>(1 + random.below(static_cast<int64_t>(2 * tie)));
    const float x = units * 0x1p-149F;
    const auto s =
        std::bit_cast<float>(std::bit_cast<int>(static_cast<float>(units / tie)) + n % 3 - 1);
    if (s >= 2) continue;
    wrong += without_underflow(x, s) != x / s ? 1 : 0;
    wrong_by_the_shortcut += by_shortcut(x, s, 1 / s) != x / s ? 1 : 0;
  }
  EXPECT_EQ(wrong, 0);
  EXPECT_GT(wrong_by_the_shortcut, 10'000);
}

// From 1 to 2, with dividends of both signs.
std::vector<Pair> some_hard_pairs(int64_t divisors_apart) {
  std::vector<Pair> pairs;
  for (int64_t s = 2 * kLeast - 1; s >= kLeast; s -= divisors_apart) {
    for_each_hard_dividend(s, [&](int64_t x) {
      const float unit = pairs.size() % 2 == 0 ? 0x1p-23F : -0x1p-23F;
      pairs.push_back({static_cast<float>(x) * unit, static_cast<float>(s) * 0x1p-23F});
    });
  }
  return pairs;
}

class Quotients : public TargetTest {
 protected:
  // With one gradient of 1 in a row and no clamping, dscale is rne(n) - n for that n = x / s. The
  // subtraction is exact. Beside x, the row holds zeros of both signs, and at times a tiny value.
  void check_pairs(const std::vector<Pair>& pairs) {
    const int64_t rows = std::ssize(pairs);
    SymmetricOptions options = symmetric_options(8, 0);
    options.max_v = std::numeric_limits<float>::max();
    options.min_v = -options.max_v;
    for (const int64_t width : {16, 144}) {
      QatInputs in{Array(HQ_F32, {rows, width}), Array::filled(HQ_F32, {rows, width}, 0),
                   Array(HQ_F32, {rows, 1})};
      Array dscale(HQ_F32, {rows, 1});
      for (int64_t row = 0; row < rows; row++) {
        const auto [x, s] = pairs[row];
        std::vector<float> weights(width, x);
        for (int64_t i = 1; i < width; i += 3)
          weights[(row + i) % width] = i % 2 == 0 ? 0.0F : -0.0F;
        if (row % 7 == 0) weights[(row + 2) % width] = 0x1p-140F;
        in.weight.write(row * width, weights);
        in.g.set_value(row * width + row % width, 1);
        in.scale.set_value(row, s);
        dscale.set_value(row, std::rint(x / s) - x / s);
      }
      const auto passes = qat_per_channel_cases(in, options);
      check_once({passes[kForward], passes[kBackward].with_values("dscale", dscale)});
    }
  }
};

HQ_INSTANTIATE_ON(Quotients, all_targets());

TEST_P(Quotients, NearATieAreExact) { check_pairs(some_hard_pairs(8191)); }

TEST_P(Quotients, ThatAreSubnormalAreExactEvenAtATie) {
  std::vector<Pair> pairs;
  for (int units = 1; units < 200; units++) {
    for (const float s : {0.3F, 0x1.555556p-1F, 1.2F, 0x1.fffffep0F, 2.F, 6.F, 10.F, 82.F}) {
      pairs.push_back({static_cast<float>(units) * (units % 2 == 0 ? 0x1p-149F : -0x1p-149F), s});
    }
  }
  check_pairs(pairs);
}

// The shortcut is for s from 2^-126 to 2^60, and |x| below 2^80.
TEST_P(Quotients, AreExactOnBothSidesOfTheShortcutsLimits) {
  std::vector<Pair> significands = some_hard_pairs(2000003);
  for (const float x : {1.0F, 1 + 0x1p-23F, 0x1p-23F - 2, 0.0F, -0.0F}) {
    for (const float s : {1.0F, 1 + 0x1p-23F, 2 - 0x1p-23F}) significands.push_back({x, s});
  }
  std::vector<Pair> pairs;
  for (const int x_exponent : {-149, -140, -126, -110, -65, -64, 0, 66, 67, 79, 80, 127}) {
    for (const int s_exponent : {-140, -127, -126, -110, -61, -60, -20, 0, 1, 59, 60, 127}) {
      if (x_exponent - s_exponent > 126) continue;  // an infinite quotient would clamp
      for (const auto& [x, s] : significands) {
        pairs.push_back({std::ldexp(x, x_exponent), std::ldexp(s, s_exponent)});
      }
    }
  }
  check_pairs(pairs);
}

}  // namespace
