// nvfp4's two levels of scales, and hq_global_scale. e2m1_test.cpp has its codec.
#include <cmath>
#include <limits>

#include "tests/support/fixture.h"
#include "tests/support/patterns.h"
#include "tests/support/small_block_inputs.h"
#include "tests/support/static_inputs.h"

namespace {

using namespace support;
using reference::Quantized;
using Limits = std::numeric_limits<float>;

const hq_quantize_options kOptions = small_block_options(HQ_NVFP4);

// At the small end 1 / g overflows. At the large end it is subnormal, and the factor overflows.
constexpr float kExtremeGlobalScales[] = {
    Limits::denorm_min(), 0x1p-128F, 0x1.000008p-128F, Limits::min(), 1e-30F, 1e30F, 3e37F,
    Limits::max()};
constexpr float kBadGlobalScales[] = {0.0F,     -0.0F,     -1, -Limits::denorm_min(),
                                      INFINITY, -INFINITY, NAN};

Array number(float value) { return Array::of_values(HQ_F32, {value}); }

HQ_TARGET_SUITE(Nvfp4);

// The second block's scale would be 18.67, and rounds to 18.
TEST_P(Nvfp4, GivesAWorkedExample) {
  for (const hq_dtype dtype : kFloatTypes) {
    const Array x = Array::of_values(dtype, {-21, 7, 0.875F, 0.3125F}).reshaped({2, 2});
    check(global_scale_case(x).with_values("global_scale", number(128)));
    const Quantized answer{packed(HQ_E2M1X2, {15, 4, 7, 4}).reshaped({2, 1}),
                           Array::of_values(HQ_E4M3, {448, 18}).reshaped({2, 1})};
    check(small_block_case(x, answer, kOptions, 128));
    check(small_block_dequantize_case(answer, kOptions, dtype, 128)
              .with_values("y",
                           Array::of_values(dtype, {-21, 7, 0.84375F, 0.28125F}).reshaped({2, 2})));
  }
}

// 2688 / 4.78125 is a global scale of real data, under which bf16 has many exact ties.
TEST_P(Nvfp4, ScalesEveryMaximum) {
  for (const hq_dtype dtype : kFloatTypes) {
    for (const float g : {1.0F, kSomeGlobalScale, 2688 / 4.78125F}) {
      check_once(
          {small_block_case(blocks_near_ties(every_maximum(dtype), kOptions, g), kOptions, g)});
    }
  }
}

// a * g / 6 in any other order would show here.
TEST_P(Nvfp4, RoundsTheScaleOnceAtEveryTie) {
  const Array ties = around_ties(HQ_E4M3);
  Random random(0);
  for (int round = 0; round < 20; round++) {
    const float g = std::exp2(20 * random.uniform());
    const Array maxima = around(HQ_F32, {4 * ties.count()},
                                [&](int64_t i) { return std::fabs(ties.value(i / 4)) * 6.0 / g; });
    check_once({small_block_case(blocks_near_ties(maxima, kOptions, g), kOptions, g)});
  }
}

TEST_P(Nvfp4, QuantizesUnderAnExtremeGlobalScale) {
  for (const hq_dtype dtype : kFloatTypes) {
    const Array x = mixed_blocks(dtype, {4 * kBlockCharacters, 256}, kOptions.block);
    for (const float g : kExtremeGlobalScales) check(small_block_case(x, kOptions, g));
  }
}

TEST_P(Nvfp4, DecodesEveryCodeUnderEveryScale) {
  const Quantized in = every_code_under(every_value(HQ_E4M3), kOptions);
  for (const hq_dtype dtype : kFloatTypes) {
    const Case aligned = small_block_dequantize_case(in, kOptions, dtype);
    check_once({aligned, aligned.with_slack("codes", 1)});
    for (const float g : kExtremeGlobalScales) {
      check_once({small_block_dequantize_case(in, kOptions, dtype, g)});
    }
  }
}

// On a GPU the value cannot be refused, so it must not pass unseen. Zeros keep the scale 0.
TEST_P(Nvfp4, AGlobalScaleThatIsNotPositiveAndFiniteSpoilsEveryValue) {
  const Array x = Array::of_values(HQ_BF16, {1, -2, 0, -0.0F}).reshaped({2, 2});
  const Quantized spoiled{packed(HQ_E2M1X2, {0, 0, 0, 0}).reshaped({2, 1}),
                          Array::of_bits(HQ_E4M3, {0x7F, 0}).reshaped({2, 1})};
  const Quantized good = reference::quantize_small_blocks(x, kOptions, 1);
  for (const float g : kBadGlobalScales) {
    check(small_block_case(x, spoiled, kOptions, g));
    check(small_block_dequantize_case(good, kOptions, HQ_F16, g)
              .with_values("y", Array::filled(HQ_F16, {2, 2}, NAN)));
  }
}

TEST_P(Nvfp4, ANanOrAnInfinitySpoilsItsBlock) {
  for (const hq_dtype dtype : kFloatTypes) {
    for (const float odd_one : {NAN, -INFINITY}) {
      check(small_block_case(Array::of_values(dtype, {-1, odd_one}),
                             {packed(HQ_E2M1X2, {0, 0}), Array::of_bits(HQ_E4M3, {0x7F})}, kOptions,
                             1));
    }
  }
}

TEST_P(Nvfp4, TheGlobalScaleIsAlwaysPositiveAndFinite) {
  const std::pair<float, float> examples[] = {
      {0, 1}, {NAN, 1}, {-INFINITY, 1}, {1e-37F, Limits::max()}, {-3, 896}};
  for (const auto& [maximum, g] : examples) {
    check(global_scale_case(Array::of_values(HQ_F32, {0, maximum}))
              .with_values("global_scale", number(g)));
  }
  check(global_scale_case(Array(HQ_F16, {3, 0})).with_values("global_scale", number(1)));
}

// A reciprocal in place of the division differs for a quarter of them.
TEST_P(Nvfp4, TheGlobalScaleOfAnyMaximumIsRoundedOnce) {
  for (const hq_dtype dtype : kFloatTypes) {
    for (const Array& maxima : {extremes(dtype), random_bits(dtype, {100})}) {
      for (int64_t i = 0; i < maxima.count(); i++) {
        check_once({global_scale_case(Array::of_bits(dtype, {maxima.bits(i)}))});
      }
    }
  }
}

TEST_P(Nvfp4, AGlobalScaleMayHaveAnyRank) {
  const Array x = normal(HQ_F16, {3, 32});
  const Case quantize = small_block_case(x, kOptions);
  for (const Case& plain :
       {global_scale_case(x), quantize,
        small_block_dequantize_case(quantized_in(quantize), kOptions, HQ_F16)}) {
    for (const Shape& shape : {Shape{}, {1, 1, 1}}) {
      check(plain.with_values("global_scale", plain.values("global_scale").reshaped(shape)));
    }
  }
}

}  // namespace
