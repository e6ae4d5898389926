// mxfp8 and mxfp4: the three rules for a scale, and each codec under every scale.
#include <cmath>

#include "tests/support/fixture.h"
#include "tests/support/patterns.h"
#include "tests/support/small_block_inputs.h"

namespace {

using namespace support;

constexpr hq_format kMxFormats[] = {HQ_MXFP8, HQ_MXFP4};
constexpr int64_t kWidth = 32;

HQ_TARGET_SUITE(Mx);

TEST_P(Mx, TheThreeRulesDiffer) {
  struct Example {
    hq_format format;
    float maximum;
    hq_rule rule;
    uint32_t scale;
    uint32_t code;
  };
  const Example examples[] = {
      {HQ_MXFP8, 448, HQ_RULE_CEIL, 127, 0x7E},  {HQ_MXFP8, 480, HQ_RULE_CEIL, 128, 0x77},
      {HQ_MXFP8, 480, HQ_RULE_EVEN, 127, 0x7E},  {HQ_MXFP8, 496, HQ_RULE_EVEN, 128, 0x78},
      {HQ_MXFP8, 510, HQ_RULE_FLOOR, 127, 0x7E}, {HQ_MXFP8, 480, HQ_RULE_DEFAULT, 128, 0x77},
      {HQ_MXFP4, 6, HQ_RULE_CEIL, 127, 7},       {HQ_MXFP4, 6.5F, HQ_RULE_CEIL, 128, 5},
      {HQ_MXFP4, 6.5F, HQ_RULE_EVEN, 127, 7},    {HQ_MXFP4, 7, HQ_RULE_EVEN, 128, 6},
      {HQ_MXFP4, 7.5F, HQ_RULE_FLOOR, 127, 7},   {HQ_MXFP4, 6.5F, HQ_RULE_DEFAULT, 127, 7},
      {HQ_MXFP4, 7, HQ_RULE_DEFAULT, 128, 6},    {HQ_MXFP8, 0, HQ_RULE_DEFAULT, 0, 0}};
  for (const hq_dtype dtype : kFloatTypes) {
    for (const auto& [format, maximum, rule, scale, code] : examples) {
      const Array codes =
          format == HQ_MXFP8 ? Array::of_bits(HQ_E4M3, {code, 0}) : packed(HQ_E2M1X2, {code, 0});
      check(
          small_block_case(Array::of_values(dtype, {maximum, 0}), small_block_options(format, rule))
              .with_values("codes", codes)
              .with_values("scales", Array::of_bits(HQ_E8M0, {scale})));
    }
  }
}

TEST_P(Mx, ScalesEveryMaximumByEachRule) {
  for (const hq_format format : kMxFormats) {
    for (const hq_dtype dtype : kFloatTypes) {
      for (const hq_quantize_options& options : every_rule_and_block(format)) {
        check_once({small_block_case(blocks_near_ties(every_maximum(dtype), options), options)});
      }
    }
  }
}

// Smaller values round to zero. With these maxima `floor` saturates, and `ceil` takes the next
// scale.
TEST_P(Mx, EncodesEvery16BitValueUnderEveryScale) {
  for (const auto& [format, binades] : {std::pair{HQ_MXFP8, 19}, {HQ_MXFP4, 5}}) {
    for (const hq_dtype dtype : {HQ_F16, HQ_BF16}) {
      const Array x = blocks_under_each_exponent(dtype, binades, kWidth);
      for (const hq_rule rule : {HQ_RULE_CEIL, HQ_RULE_FLOOR}) {
        check_once({small_block_case(x, small_block_options(format, rule))});
      }
    }
  }
}

// e2m1_test.cpp has the same for mxfp4.
TEST_P(Mx, Mxfp8EncodesEveryValueAndF32TieAtScaleOne) {
  for (const Array& values : {every_value(HQ_F16), every_value(HQ_BF16), around_ties(HQ_E4M3)}) {
    const Case aligned = small_block_case(blocks_under(510, values, kWidth),
                                          small_block_options(HQ_MXFP8, HQ_RULE_FLOOR));
    check(aligned);
    check(aligned.with_slack("x", 1));
  }
}

TEST_P(Mx, DecodesEveryCodeUnderEveryScale) {
  for (const hq_format format : kMxFormats) {
    const hq_quantize_options options = small_block_options(format);
    for (const hq_dtype dtype : kFloatTypes) {
      const Case aligned = small_block_dequantize_case(
          every_code_under(every_value(HQ_E8M0), options), options, dtype);
      check_once({aligned, aligned.with_slack("codes", 1)});
    }
  }
}

TEST_P(Mx, TheByteZeroIsTheSmallestScaleAndNotZero) {
  const hq_quantize_options options = small_block_options(HQ_MXFP8);
  const Array x = Array::of_values(HQ_F32, {0x1p-127F, -0x1p-136F});
  const reference::Quantized answer{Array::of_bits(HQ_E4M3, {0x38, 0x81}),
                                    Array::of_bits(HQ_E8M0, {0})};
  check(small_block_case(x, answer, options, 1));
  check(small_block_dequantize_case(answer, options, HQ_F32).with_values("y", x));
}

TEST_P(Mx, ANanOrAnInfinitySpoilsItsBlock) {
  const Array scales = Array::of_bits(HQ_E8M0, {255});
  for (const hq_dtype dtype : kFloatTypes) {
    for (const float odd_one : {NAN, -INFINITY}) {
      const Array x = Array::of_values(dtype, {-1, odd_one});
      for (const hq_rule rule : kMxRules) {
        check(small_block_case(x, {Array::of_bits(HQ_E4M3, {0x7F, 0x7F}), scales},
                               small_block_options(HQ_MXFP8, rule), 1));
        check(small_block_case(x, {packed(HQ_E2M1X2, {0, 0}), scales},
                               small_block_options(HQ_MXFP4, rule), 1));
      }
    }
  }
}

}  // namespace
