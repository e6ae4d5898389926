// hq_dequantize: the forms that its scales may take.
#include <limits>

#include "tests/support/dynamic_cases.h"
#include "tests/support/fixture.h"
#include "tests/support/patterns.h"
#include "tests/support/refusals.h"

namespace {

using namespace support;
using reference::Quantized;

constexpr uint32_t kNanInEveryByte = 0xFFFFFFFF;

HQ_TARGET_SUITE(Dequantize);

// Products that overflow, turn subnormal or are 0 * infinity, in f32 and again when narrowed.
TEST_P(Dequantize, MultipliesEveryCodeByScalesOfEveryKind) {
  constexpr int64_t kRows = 1024;
  for (const hq_block block : kBlocks) {
    for (const hq_dtype format : formats_for(block)) {
      Quantized in = random_quantized(format, {kRows, 1, 256}, block);
      for (int64_t i = 0; i < kRows * 256; i++) in.codes.set_bits(i, i % 256);
      for (const hq_dtype dtype : kFloatTypes) check(dequantize_case(in, block, dtype));
    }
  }
}

TEST_P(Dequantize, ReadsEveryUe8m0Byte) {
  for (const hq_dtype format : formats_for(kBlock1x128)) {
    Quantized in = random_packed(format, {64, 512});
    for (uint32_t word = 0; word < 64; word++) {
      in.scales.set_bits(word, 0x03020100 + word * 0x04040404);
    }
    for (const hq_dtype dtype : kFloatTypes) check(dequantize_case(in, kBlock1x128, dtype));
  }
}

TEST_P(Dequantize, TakesPaddedAndTransposedScales) {
  for (const Shape& shape : {Shape{130, 1100}, {2, 256, 1024}}) {
    for (const auto& [block, in] :
         {std::pair{kBlock1x128, random_quantized(HQ_E4M3, shape, kBlock1x128)},
          {kBlock128x128, random_quantized(HQ_E4M3, shape, kBlock128x128)},
          {kBlock1x128, random_packed(HQ_E4M3, shape)}}) {
      const Case plain = dequantize_case(in, block, HQ_BF16);
      const Array padded = in.scales.padded(
          reference::round_up(in.scales.rows(), block.rows == 1 ? 4 : 1),
          reference::round_up(in.scales.columns(), block.rows == 1 ? 1 : 4), kNanInEveryByte);
      check(plain.with_strides("scales", column_major_strides(in.scales.shape())));
      check(plain.with_values("scales", padded));
      check(plain.with_values("scales", padded)
                .with_strides("scales", column_major_strides(padded.shape())));
    }
  }
}

TEST_P(Dequantize, RefusesTheScalesOfAnotherBlockOrLayout) {
  struct Example {
    hq_block block;
    Shape codes;
    Shape scales;
  };
  for (const auto& [block, codes, scales] : {Example{kBlock128x128, {256, 256}, {256, 2}},
                                             {kBlock128x128, {256, 256}, {4, 2}},
                                             {kBlock128x128, {256, 256}, {2, 3}},
                                             {kBlock128x128, {256, 256}, {2, 8}},
                                             {kBlock1x128, {2, 512}, {4, 4}},
                                             {kBlock1x128, {3, 7, 1024}, {3, 8, 8}},
                                             {kBlock1x128, {5, 256}, {6, 2}},
                                             {kBlock1x128, {5, 256}, {5, 4}},
                                             {kBlock1x128, {256}, {4}}}) {
    const Case good = dequantize_case(random_quantized(HQ_E4M3, codes, block), block, HQ_F32);
    Trial trial(context, good.with_values("scales", Array::filled(HQ_F32, scales, 1)));
    expect_refusal(trial, HQ_ERROR_VALUE, "scales");
  }
}

TEST_P(Dequantize, TakesSquarePaddedScalesOnceTheyAreTransposedBack) {
  const Quantized in = random_quantized(HQ_E4M3, {2, 512}, kBlock1x128);
  check(dequantize_case(in, kBlock1x128, HQ_F32)
            .with_values("scales", in.scales.padded(4, 4, kNanInEveryByte))
            .with_strides("scales", {1, 4}));
}

TEST_P(Dequantize, OnlyAnInfiniteFactorGivesAnInfinity) {
  constexpr float kLargest = std::numeric_limits<float>::max();
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  for (const auto& [dtype, top] :
       {std::pair{HQ_F32, kLargest}, {HQ_F16, 65504.0F}, {HQ_BF16, 0x1.FEp127F}}) {
    const auto expect = [&](const Array& codes, float scale, const std::vector<float>& y) {
      const Quantized in{codes.reshaped({1, 2}), Array::of_values(HQ_F32, {scale})};
      check(dequantize_case(in, kWholeRow, dtype)
                .with_values("y", Array::of_values(dtype, y).reshaped({1, 2})));
    };
    for (const hq_dtype format : kFormats) {
      const Array codes = Array::of_values(format, {2, -2});
      expect(codes, top, {top, -top});
      expect(codes, -kLargest, {-top, top});
      expect(codes, kInfinity, {kInfinity, -kInfinity});
    }
    expect(Array::of_bits(HQ_E5M2, {0x7C, 0xFC}), -1, {-kInfinity, kInfinity});
    expect(Array::of_bits(HQ_HIF8, {0x6F, 0xEF}), -1, {-kInfinity, kInfinity});
  }
}

TEST_P(Dequantize, TakesRowScalesAsAColumn) {
  const Quantized in = random_quantized(HQ_INT8, {3, 7, 100}, kWholeRow);
  check(
      dequantize_case(in, kWholeRow, HQ_F16).with_values("scales", in.scales.reshaped({3, 7, 1})));
}

TEST_P(Dequantize, TakesOneScaleBroadcastOverAllBlocks) {
  for (const hq_block block : kBlocks) {
    Quantized in = random_quantized(HQ_E5M2, {2, 130, 384}, block);
    in.scales = Array::filled(HQ_F32, in.scales.shape(), 0.3F);
    const Shape no_strides(in.scales.shape().size(), 0);
    check(dequantize_case(in, block, HQ_F32).with_strides("scales", no_strides));
  }
}

TEST_P(Dequantize, NullOptionsAreTheDefaults) {
  Case defaults =
      dequantize_case(random_quantized(HQ_HIF8, {5, 300}, kWholeRow), kWholeRow, HQ_F32);
  defaults.call = [](const hq_context* where, const Tensors& tensor) {
    return hq_dequantize(where, tensor("codes"), tensor("scales"), nullptr, tensor("y"));
  };
  check(defaults);
}

}  // namespace
