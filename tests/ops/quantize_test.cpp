// hq_quantize with f32 scales: its options, its arithmetic at the edges, and the layouts of its
// scales.
#include <cmath>
#include <limits>

#include "tests/reference/codec.h"
#include "tests/support/dynamic_cases.h"
#include "tests/support/fixture.h"
#include "tests/support/outputs.h"
#include "tests/support/patterns.h"

namespace {

using namespace support;
using reference::Codec;
using reference::kScaleOne;
using Limits = std::numeric_limits<float>;

HQ_TARGET_SUITE(Quantize);

// An aligned and a ragged batch, with several blocks of each character.
std::vector<Array> awkward_inputs(hq_block block) {
  const int64_t batches = block.rows == 1 ? 2 : 2 * kBlockCharacters;
  std::vector<Array> inputs;
  for (const hq_dtype dtype : kFloatTypes) {
    inputs.push_back(mixed_blocks(dtype, {batches, 16, 256}, block, 1));
    inputs.push_back(mixed_blocks(dtype, {batches, 13, 131}, block, 2));
  }
  return inputs;
}

TEST_P(Quantize, TheThreeRulesDiffer) {
  const Array x = Array::of_values(HQ_F32, {1.625F, 1.21875F});
  const std::vector<uint32_t> codes[] = {{0x7E, 0x7A}, {0x7E, 0x7B}, {0x7D, 0x7A}};
  for (const hq_rule rule : kRules) {
    check(quantize_case(x, quantize_options(kWholeRow, rule))
              .with_values("codes", Array::of_bits(HQ_E4M3, codes[rule])));
  }
}

TEST_P(Quantize, RoundsOnceAtEveryTie) {
  for (const hq_dtype dtype : kFloatTypes) {
    for (const hq_dtype format : kFormats) {
      const Array x = rows_near_ties(dtype, quantize_options(kWholeRow, HQ_RULE_DIVIDE, format));
      // The block 1x128 has the kernel of such rows.
      for (const hq_rule rule : {HQ_RULE_DIVIDE, HQ_RULE_MULTIPLY}) {
        check_once({quantize_case(x, quantize_options(kWholeRow, rule, format))});
      }
    }
  }
}

TEST_P(Quantize, FindsAPeakOrANanAnywhereInABlock) {
  for (const hq_dtype dtype : kFloatTypes) {
    for (const float odd_one : {-100.0F, Limits::quiet_NaN()}) {
      for (const int64_t length : {32, 131, 256, 1040}) {
        const Array x = normal_with_diagonal(dtype, length, odd_one);
        check_once({quantize_case(x, quantize_options(kWholeRow))});
        if (length <= 256) check_once({quantize_case(x, quantize_options(kBlock1x128))});
      }
      // Each row and each column of a tile gets it once.
      Array tiles = normal(dtype, {128, 128, 128});
      for (int64_t i = 0; i < 128; i++)
        tiles.set_value((i * 128 + i) * 128 + i * 37 % 128, odd_one);
      check_once({quantize_case(tiles, quantize_options(kBlock128x128))});
    }
  }
}

TEST_P(Quantize, TakesAnyFloor) {
  for (const hq_block block : kBlocks) {
    for (const Array& x : awkward_inputs(block)) {
      for (const hq_rule rule : kRules) {
        hq_quantize_options options = quantize_options(block, rule);
        for (const float floor :
             {-0.0F, Limits::denorm_min(), 1e-36F, 1e-4F, 3.3F, Limits::max()}) {
          options.amax_floor = floor;
          check(quantize_case(x, options));
        }
      }
    }
  }
}

TEST_P(Quantize, TakesAnyScaleMax) {
  for (const hq_block block : kBlocks) {
    for (const Array& x : awkward_inputs(block)) {
      for (hq_quantize_options options : every_format_and_rule(block)) {
        const float largest = Codec::of(options.format).largest();
        for (const float scale_max : {4.0F, 100.7F, std::nextafter(largest, 0.0F), largest}) {
          options.scale_max = scale_max;
          check(quantize_case(x, options));
        }
      }
    }
  }
}

// A subnormal scale is rounded coarsely, so x / s may lie well past the largest code.
TEST_P(Quantize, SaturatesUnderASubnormalScale) {
  Array x(HQ_F32, {1024, 1, 16});
  for (int64_t i = 0; i < x.count(); i++) {
    const auto amax = static_cast<uint32_t>(std::pow(1.02, i / 16 % 1024));
    x.set_bits(i, (amax >> (i % 16 / 2)) | (i % 2 == 0 ? 0 : 0x80000000));
  }
  for (const hq_block block : kBlocks) {
    for (const auto& options : every_format_and_rule(block)) check(quantize_case(x, options));
  }
}

TEST_P(Quantize, ARowOfLengthZeroCountsAsZeros) {
  for (hq_quantize_options options : every_format_and_rule(kWholeRow)) {
    const Array x(HQ_BF16, {2, 300, 0});
    check(quantize_case(x, options).with_values("scales", Array::filled(HQ_F32, {2, 300}, 1)));
    options.amax_floor = 3;
    check(quantize_case(x, options));
  }
}

TEST_P(Quantize, NullOptionsAreTheDefaults) {
  Case defaults = quantize_case(normal(HQ_BF16, {5, 300}), HQ_QUANTIZE_OPTIONS_INIT);
  defaults.call = [](const hq_context* where, const Tensors& tensor) {
    return hq_quantize(where, tensor("x"), nullptr, tensor("codes"), tensor("scales"));
  };
  check(defaults);
}

TEST_P(Quantize, FillsAnyPaddingOfTheScalesWithOne) {
  for (const hq_block block : {kBlock1x128, kBlock128x128}) {
    for (const Shape& shape :
         {Shape{2, 130, 300}, {128, 256}, {1, 1}, {0, 300}, {2, 5, 0}, {0, 0}}) {
      Case plain = quantize_case(normal(HQ_BF16, shape), quantize_options(block));
      const Array scales = plain.operand("scales").values;
      for (const auto& [down, across] : {std::pair{3, 0}, {0, 2}, {1, 1}, {140, 9}}) {
        const Array padded =
            scales.padded(scales.rows() + down, scales.columns() + across, kScaleOne);
        const Case row_major = plain.with_values("scales", padded);
        check(row_major);
        check(row_major.with_strides("scales", column_major_strides(padded.shape())));
        check(row_major.with_strides("scales", strides_with_gap(padded.shape(), 3)));
      }
    }
  }
}

struct LayoutExample {
  hq_block block;
  hq_scale_layout layout;
  Shape sizes;
  Shape strides;
};

// For x of [2, 130, 600].
const LayoutExample kLayoutExamples[] = {
    {kWholeRow, HQ_SCALES_PLAIN, {2, 130}, {130, 1}},
    {kWholeRow, HQ_SCALES_SCALED_MM, {2, 130, 1}, {130, 1, 1}},
    {kBlock1x128, HQ_SCALES_PLAIN, {2, 130, 5}, {650, 5, 1}},
    {kBlock1x128, HQ_SCALES_SCALED_MM, {2, 130, 5}, {650, 1, 130}},
    {kBlock1x128, HQ_SCALES_DEEPGEMM, {2, 130, 5}, {660, 1, 132}},
    {kBlock128x128, HQ_SCALES_PLAIN, {2, 2, 5}, {10, 5, 1}},
    {kBlock128x128, HQ_SCALES_SCALED_MM, {2, 2, 8}, {16, 8, 1}},
    {kBlock128x128, HQ_SCALES_DEEPGEMM, {2, 2, 5}, {10, 5, 1}},
};

TEST_P(Quantize, DescribesAndFillsEachScaleLayout) {
  const Array x = normal(HQ_F16, {2, 130, 600});
  for (const LayoutExample& example : kLayoutExamples) {
    hq_quantize_options options = quantize_options(example.block, HQ_RULE_POW2, HQ_E5M2);
    options.scale_layout = example.layout;
    Case test_case = quantize_case(x, options).with_strides("x", strides_with_gap(x.shape(), 8));
    Operand& scales = test_case.operand("scales");
    scales.values = example.block.columns == HQ_WHOLE_ROW
                        ? scales.values.reshaped(example.sizes)
                        : scales.values.padded(example.sizes[1], example.sizes[2], kScaleOne);
    scales.strides = example.strides;

    expect_outputs_described(test_case, context.device, [&](const hq_tensor* input, Tensors& out) {
      return hq_quantize_outputs(input, &options, &out["codes"], &out["scales"]);
    });
    check(test_case);
  }
}

TEST_P(Quantize, ZeroBlocksGetFiniteScalesAndZeroCodes) {
  for (const hq_dtype dtype : kFloatTypes) {
    Array x = Array::filled(dtype, {256, 256}, 0);
    x.set_value(0, 1);
    for (const hq_block block : kBlocks) {
      for (const hq_rule rule : kRules) {
        const float peak = rule == HQ_RULE_POW2 ? 256 : 448;
        Array codes = Array::filled(HQ_E4M3, x.shape(), 0);
        codes.set_value(0, peak);
        Array scales = Array::filled(HQ_F32, reference::plain_scale_shape(x.shape(), block), 1);
        scales.set_value(0, 1 / peak);
        check(quantize_case(x, quantize_options(block, rule))
                  .with_values("codes", codes)
                  .with_values("scales", scales));
      }
    }
  }
}

TEST_P(Quantize, TinyBlocksKeepTheirPrecisionWithNoFloor) {
  for (const hq_dtype dtype : {HQ_F32, HQ_BF16}) {
    const Array x = Array::filled(dtype, {128, 128}, 1e-10F);
    const Array codes = Array::of_bits(HQ_E4M3, std::vector<uint32_t>(x.count(), 0x7E));
    for (const hq_block block : kBlocks) {
      for (const hq_rule rule : {HQ_RULE_DIVIDE, HQ_RULE_MULTIPLY}) {
        check(quantize_case(x, quantize_options(block, rule))
                  .with_values("codes", codes.reshaped(x.shape())));
      }
    }
  }
}

TEST_P(Quantize, OneUlpTooLargeTakesTheNextPowerOfTwo) {
  constexpr float kBoundary = 448 * 0x1p-10F;
  const Array x = Array::of_values(HQ_F32, {kBoundary, std::nextafter(kBoundary, 1.0F)});
  const Array scales = Array::of_values(HQ_F32, {0x1p-10F, 0x1p-9F});
  for (const hq_block block : kBlocks) {
    const Shape shape{2, 1, 1};
    check(quantize_case(x.reshaped(shape), quantize_options(block, HQ_RULE_POW2))
              .with_values("scales", scales.reshaped(reference::plain_scale_shape(shape, block))));
  }
}

TEST_P(Quantize, NanAndInfinityStayVisible) {
  const std::map<hq_dtype, uint32_t> nan_codes{
      {HQ_E4M3, 0x7F}, {HQ_E5M2, 0x7F}, {HQ_HIF8, 0x80}, {HQ_INT8, 0}};
  const float nan = Limits::quiet_NaN();
  const float inf = Limits::infinity();
  const Shape shape{3, 1, 3};
  for (const hq_dtype dtype : kFloatTypes) {
    const Array x = Array::of_values(dtype, {nan, inf, 1, 1, -inf, 0, 1, -1, -nan}).reshaped(shape);
    for (const hq_block block : kBlocks) {
      const Array scales = Array::of_bits(HQ_F32, std::vector<uint32_t>(3, 0x7FC00000));
      for (const hq_quantize_options& options : every_format_and_rule(block)) {
        const std::vector codes(9, nan_codes.at(options.format));
        check(quantize_case(x, options)
                  .with_values("codes", Array::of_bits(options.format, codes).reshaped(shape))
                  .with_values("scales",
                               scales.reshaped(reference::plain_scale_shape(shape, block))));
      }
    }
  }
}

}  // namespace
