// The codec of mxfp4 and nvfp4, shown bare by blocks whose factor is 1.
#include "tests/reference/codec.h"
#include "tests/support/fixture.h"
#include "tests/support/patterns.h"
#include "tests/support/small_block_inputs.h"

namespace {

using namespace support;

// From a maximum of 6 up, nvfp4's scale saturates at this very value.
constexpr float kGlobalScale = 448;

HQ_TARGET_SUITE(E2m1);

TEST_P(E2m1, TiesGoToTheEvenCodeAndZeroKeepsItsSign) {
  const std::vector<float> values{0.25F,  0.75F,  1.25F,  1.75F,  2.5F,  3.5F,  5,  6,
                                  -0.25F, -0.75F, -1.25F, -1.75F, -2.5F, -3.5F, -5, -0.0F};
  const Array codes = packed(HQ_E2M1X2, {0, 2, 2, 4, 4, 6, 6, 7, 8, 10, 10, 12, 12, 14, 14, 8});
  for (const hq_dtype dtype : kFloatTypes) {
    for (const hq_format format : {HQ_MXFP4, HQ_NVFP4}) {
      check(small_block_case(Array::of_values(dtype, values), small_block_options(format),
                             kGlobalScale)
                .with_values("codes", codes));
    }
  }
}

TEST_P(E2m1, DecodesTheLowHalfOfAByteFirst) {
  const Array codes = Array::of_bits(HQ_E2M1X2, {0x10, 0x32, 0x54, 0x76, 0x98, 0xBA, 0xDC, 0xFE});
  const std::vector<float> values{0,     0.5F,  1,  1.5F,  2,  3,  4,  6,
                                  -0.0F, -0.5F, -1, -1.5F, -2, -3, -4, -6};
  for (const hq_dtype dtype : kFloatTypes) {
    for (const auto& [format, scale] : {std::pair{HQ_MXFP4, Array::of_bits(HQ_E8M0, {127})},
                                        {HQ_NVFP4, Array::of_values(HQ_E4M3, {kGlobalScale})}}) {
      check(small_block_dequantize_case({codes, scale}, small_block_options(format), dtype,
                                        kGlobalScale)
                .with_values("y", Array::of_values(dtype, values)));
    }
  }
}

// Only nvfp4 can keep its factor under any maximum, and so saturate all of the larger values.
TEST_P(E2m1, EncodesEvery16BitValueAndEveryF32TieAndItsNeighbours) {
  for (const Array& values : {every_value(HQ_F16), every_value(HQ_BF16), around_ties(HQ_E2M1X2),
                              random_bits(HQ_F32, {1 << 16})}) {
    const float largest = reference::Codec::of(values.dtype()).largest();
    for (const Case& aligned : {small_block_case(blocks_under(7.96875F, values, 32),
                                                 small_block_options(HQ_MXFP4, HQ_RULE_FLOOR)),
                                small_block_case(blocks_under(largest, values, 16),
                                                 small_block_options(HQ_NVFP4), kGlobalScale)}) {
      check(aligned);
      check(aligned.with_slack("x", 1));
    }
  }
}

// Here the infinities and every NaN take part.
TEST_P(E2m1, EncodesEvery16BitValueAmongItsNeighbours) {
  for (const hq_dtype dtype : {HQ_F16, HQ_BF16}) {
    for (const hq_format format : {HQ_MXFP4, HQ_NVFP4}) {
      check(small_block_case(every_value(dtype), small_block_options(format)));
    }
  }
}

}  // namespace
