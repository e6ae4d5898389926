// What mxfp8, mxfp4, nvfp4 and int4 have in common: shapes, defaults, packed rows and the swizzled
// layout.
#include <cmath>

#include "tests/support/fixture.h"
#include "tests/support/outputs.h"
#include "tests/support/patterns.h"
#include "tests/support/small_block_inputs.h"

namespace {

using namespace support;
using reference::Quantized;

hq_quantize_options swizzled_options(hq_format format) {
  return small_block_options(format, HQ_RULE_DEFAULT, HQ_SCALES_SWIZZLED);
}

class SmallBlocks : public TargetTest {
 protected:
  static std::vector<Case> both_ways(const Array& x, const hq_quantize_options& options) {
    const Quantized plain = reference::quantize_small_blocks(x, options, kSomeGlobalScale);
    return {small_block_case(x, plain, options, kSomeGlobalScale),
            small_block_dequantize_case(plain, options, x.dtype())};
  }

  void expect_described(const Case& quantize, hq_quantize_options options) {
    const halquant::Tensor global_scale(nullptr, HQ_F32, {1}, context.device);
    if (quantize.has("global_scale")) options.global_scale = &global_scale;
    expect_outputs_described(quantize, context.device, [&](const hq_tensor* x, Tensors& out) {
      return hq_quantize_outputs(x, &options, &out["codes"], &out["scales"]);
    });
  }

  // Each call has other data, and the next dtype.
  Array next_values(const Shape& shape, const hq_quantize_options& options) {
    seed_++;
    return mixed_blocks(kFloatTypes[seed_ % 3], shape_that_fits(shape, options.format),
                        options.block, seed_);
  }

 private:
  uint64_t seed_ = 0;
};

HQ_INSTANTIATE_ON(SmallBlocks, all_targets());

TEST_P(SmallBlocks, OutputsAreDescribedAndFilledForEveryRank) {
  const Shape shapes[] = {{2}, {300}, {0}, {5, 300}, {0, 64}, {3, 0}, {2, 3, 1, 66}, {2, 0, 5, 64}};
  for (const Shape& shape : shapes) {
    std::vector<hq_quantize_options> all = every_rule_and_block(HQ_INT4);
    for (const hq_format format : kByteScaleFormats) {
      all.insert(all.end(), {small_block_options(format), swizzled_options(format)});
    }
    for (const hq_quantize_options& options : all) {
      const std::vector<Case> cases = both_ways(next_values(shape, options), options);
      expect_described(cases[0], options);
      check_each(cases);
    }
  }
}

TEST_P(SmallBlocks, AFormatAloneTellsItsBlockAndRuleAndTheDtypesTellTheFormat) {
  for (const hq_format format : kSmallBlockFormats) {
    std::vector<Case> cases = both_ways(normal(HQ_BF16, {9, 320}), small_block_options(format));
    cases[0].call = quantize_call(halquant::QuantizeOptions(format));
    check(cases[0]);
    for (const hq_format told : {format, 0}) {
      cases[1].call = dequantize_call(halquant::DequantizeOptions(told));
      check(cases[1]);
    }
  }
}

TEST_P(SmallBlocks, FindAPeakOrANanAnywhereInABlock) {
  for (const hq_dtype dtype : kFloatTypes) {
    for (const float odd_one : {-100.0F, NAN}) {
      for (const int64_t size : {128, 134}) {
        const Array x = normal_with_diagonal(dtype, size, odd_one);
        for (const hq_format format : kByteScaleFormats) {
          check_once({small_block_case(x, small_block_options(format))});
        }
        for (const hq_block block : kInt4Blocks)
          check_once({small_block_case(x, int4_options(block))});
      }
    }
  }
}

// Kernels take 128 columns at a time, and may end anywhere in them.
TEST_P(SmallBlocks, ARowMayEndAtAnyColumn) {
  for (const hq_format format : kSmallBlockFormats) {
    const std::vector<hq_quantize_options> all = every_rule_and_block(format);
    for (int64_t columns = 1; columns <= 160; columns += format == HQ_MXFP8 ? 1 : 2) {
      const hq_quantize_options& options = all[columns / 8 % all.size()];
      check_once(both_ways(next_values({2, columns}, options), options));
    }
  }
}

// Rows of values that are aligned say nothing of the rows of their codes.
TEST_P(SmallBlocks, CodesMayStartAtAnyByte) {
  for (const hq_format format : kSmallBlockFormats) {
    const hq_quantize_options options = small_block_options(format);
    for (const int64_t columns : {16, 48, 256}) {
      for (const Case& plain : both_ways(next_values({5, columns}, options), options)) {
        for (const int64_t bytes : {1, 2, 4, 8}) {
          check(plain.with_slack("codes", bytes));
          check(
              plain.with_strides("codes", strides_with_gap(plain.values("codes").shape(), bytes)));
        }
      }
    }
  }
}

TEST_P(SmallBlocks, PlainScalesMayHaveAnyStrides) {
  for (const hq_format format : kSmallBlockFormats) {
    const hq_quantize_options options = small_block_options(format);
    for (const Case& plain : both_ways(next_values({2, 19, 512}, options), options)) {
      const Shape shape = plain.values("scales").shape();
      check(plain.with_strides("scales", column_major_strides(shape)));
      check(plain.with_strides("scales", strides_with_gap(shape, 1)));
      check(plain.with_strides("scales", {1, -2 * shape[2], -2}));
      check(plain.with_slack("scales", 1));
    }
  }
}

TEST_P(SmallBlocks, SwizzledScalesAreWhereBlackwellReadsThem) {
  Array x = Array::filled(HQ_BF16, {200, 160}, 0);
  Array scales(HQ_E8M0, {256, 8});
  for (int64_t i = 0; i < scales.count(); i++) scales.set_bits(i, 0);
  // The row and the column of a scale, and its byte.
  const int64_t examples[][3] = {{0, 1, 1},   {1, 0, 16},     {32, 0, 4},    {127, 3, 511},
                                 {0, 4, 512}, {128, 0, 1024}, {199, 4, 1656}};
  for (const auto& [row, column, byte] : examples) {
    x.set_value(row * 160 + column * 32, 448);
    scales.set_bits(byte, 127);
  }
  check(small_block_case(x, swizzled_options(HQ_MXFP8)).with_values("scales", scales));
}

TEST_P(SmallBlocks, SwizzledScalesArePaddedOnEitherSideOfATile) {
  for (const hq_format format : kByteScaleFormats) {
    const hq_quantize_options options = swizzled_options(format);
    for (const int64_t rows : {1, 33, 127, 128, 129, 257}) {
      for (const int64_t blocks : {1, 3, 4, 5, 8, 9}) {
        const int64_t columns = blocks * options.block.columns - (rows % 3 == 0 ? 2 : 0);
        check_each(both_ways(next_values({rows, columns}, options), options));
      }
    }
  }
}

// Rows that are contiguous in x must still start a new tile with each matrix.
TEST_P(SmallBlocks, EachMatrixOfABatchIsSwizzledByItself) {
  for (const hq_format format : kByteScaleFormats) {
    const hq_quantize_options options = swizzled_options(format);
    for (const Shape& shape : {Shape{3, 1, 128}, {2, 128, 64}, {2, 3, 5, 96}, {2, 130, 130}}) {
      for (const Case& plain : both_ways(next_values(shape, options), options)) {
        check(plain);
        check(plain.with_slack("scales", 1));
        Shape strides = contiguous_strides(plain.values("scales").shape());
        strides[0] = -strides[0] - 3;
        check(plain.with_strides("scales", strides));
      }
    }
  }
}

// A piece may start inside a tile of scales, and only one of them may write the padding.
TEST_P(SmallBlocks, ThreadsCutRowsAndColumnsIntoPieces) {
  for (const Shape& shape : {Shape{1301, 210}, {2, 140002}, {5, 150, 416}}) {
    for (const hq_quantize_options& options :
         {swizzled_options(HQ_MXFP8), swizzled_options(HQ_NVFP4), small_block_options(HQ_MXFP4),
          int4_options({1, 32})}) {
      for (const Case& test_case : both_ways(next_values(shape, options), options)) {
        check_with_each_thread_count(test_case);
      }
    }
  }
}

}  // namespace
