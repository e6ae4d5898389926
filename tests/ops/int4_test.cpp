// int4: its codec, and scales in the dtype of the values.
#include <cmath>

#include "tests/support/fixture.h"
#include "tests/support/patterns.h"
#include "tests/support/small_block_inputs.h"

namespace {

using namespace support;
using reference::Quantized;

const hq_quantize_options kOptions = small_block_options(HQ_INT4);

HQ_TARGET_SUITE(Int4);

// The scale is 2. The largest value clamps, but its negative does not.
TEST_P(Int4, GivesAWorkedExample) {
  const Array codes = packed(HQ_INT4X2, {15, 0, 8, 10, 10, 8, 6, 14});
  for (const hq_dtype dtype : kFloatTypes) {
    const Quantized answer{codes, Array::of_values(dtype, {2})};
    check(small_block_case(Array::of_values(dtype, {15, -15, 1, 3, 5, -1, -3, 13}), answer,
                           kOptions, 1));
    check(small_block_dequantize_case(answer, kOptions, dtype)
              .with_values("y", Array::of_values(dtype, {14, -16, 0, 4, 4, 0, -4, 12})));
  }
}

TEST_P(Int4, EncodesEvery16BitValueAndEveryF32TieAndItsNeighbours) {
  for (const hq_block block : kInt4Blocks) {
    for (const Array& values :
         {every_value(HQ_F16), every_value(HQ_BF16), around_ties(HQ_INT4X2)}) {
      // The scale 1, one that is no power of two, and one under which all finite values take part.
      const float largest = values.dtype() == HQ_F16 ? 65504 : 0x1.FEp127F;
      for (const float maximum : {7.5F, 10.0F, largest}) {
        const Case aligned =
            small_block_case(blocks_under(maximum, values, block.columns), int4_options(block));
        check_once({aligned, aligned.with_slack("x", 1)});
      }
      check_once({small_block_case(in_blocks(values, block.columns), int4_options(block))});
    }
  }
}

// The division must be by the narrowed scale, and no reciprocal may stand in for it.
TEST_P(Int4, ScalesEveryMaximumAndRoundsOnceAtEveryTie) {
  for (const hq_dtype dtype : kFloatTypes) {
    for (const hq_quantize_options& options : every_rule_and_block(HQ_INT4)) {
      check_once({small_block_case(blocks_near_ties(every_maximum(dtype), options), options)});
    }
  }
}

TEST_P(Int4, DecodesEveryCodeUnderEvery16BitScale) {
  const hq_quantize_options options = int4_options({1, 32});
  for (const Array& scales :
       {every_value(HQ_F16), every_value(HQ_BF16), random_bits(HQ_F32, {1 << 14})}) {
    Quantized in{Array(HQ_INT4X2, {scales.count() / 64, 64 * 16}),
                 scales.reshaped({scales.count() / 64, 64})};
    // Each code is once in the low half of a byte, and once in the high half.
    for (int64_t i = 0, count = in.codes.count(); i < count; i++) {
      in.codes.set_bits(i, i % 16 + 16 * ((i + 5) % 16));
    }
    for (const hq_dtype dtype : f32_and(scales.dtype())) {
      check_once({small_block_dequantize_case(in, options, dtype)});
    }
  }
}

TEST_P(Int4, DecodesEveryByteWithEachBlockAndMixOfDtypes) {
  for (const hq_quantize_options& options : every_rule_and_block(HQ_INT4)) {
    for (const hq_dtype scales : kFloatTypes) {
      const Quantized in = every_code_under(mixed_blocks(scales, {40}, {1, 1}), options);
      for (const hq_dtype dtype : kFloatTypes)
        check(small_block_dequantize_case(in, options, dtype));
    }
  }
}

TEST_P(Int4, AScaleThatWouldBeZeroIsOne) {
  for (const hq_dtype dtype : kFloatTypes) {
    for (const uint32_t bits : {0, 3}) {
      check(small_block_case(Array::of_bits(dtype, {bits, 0}),
                             {packed(HQ_INT4X2, {8, 8}), Array::of_values(dtype, {1})}, kOptions,
                             1));
    }
  }
}

TEST_P(Int4, ANanOrAnInfinitySpoilsItsBlock) {
  for (const auto& [dtype, nan] :
       {std::pair{HQ_F32, 0x7FC00000U}, {HQ_F16, 0x7E00U}, {HQ_BF16, 0x7FC0U}}) {
    for (const float odd_one : {NAN, -INFINITY}) {
      check(small_block_case(Array::of_values(dtype, {-1, odd_one}),
                             {packed(HQ_INT4X2, {8, 8}), Array::of_bits(dtype, {nan})}, kOptions,
                             1));
    }
  }
}

// -65472 becomes -8 times a scale of 8728.
TEST_P(Int4, ARoundTripNearTheLargestValueSaturates) {
  const Array x = Array::of_values(HQ_F16, {-65472, 0});
  const Case quantize = small_block_case(x, kOptions);
  check(quantize);
  check(small_block_dequantize_case(quantized_in(quantize), kOptions, HQ_F16)
            .with_values("y", Array::of_values(HQ_F16, {-65504, 0})));
}

}  // namespace
