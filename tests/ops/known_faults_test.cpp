// Faults that other libraries have shipped. The answers are written out, not the reference's.
#include <cmath>
#include <limits>

#include "tests/support/dynamic_cases.h"
#include "tests/support/fixture.h"
#include "tests/support/patterns.h"
#include "tests/support/static_inputs.h"

namespace {

using namespace support;
using Limits = std::numeric_limits<float>;

HQ_TARGET_SUITE(KnownFaults);

TEST_P(KnownFaults, ZeroBlocksGetFiniteScalesAndZeroCodes) {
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

TEST_P(KnownFaults, TinyBlocksKeepTheirPrecisionWithNoFloor) {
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

TEST_P(KnownFaults, E4m3SaturatesUsesItsTopExponentAndTiesToEven) {
  for (const hq_dtype dtype : kFloatTypes) {
    check(encode_case(Array::of_values(dtype, {500, 256, 1.0625F}), HQ_E4M3)
              .with_values("codes", Array::of_bits(HQ_E4M3, {0x7E, 0x78, 0x38})));
  }
}

TEST_P(KnownFaults, OneUlpTooLargeTakesTheNextPowerOfTwo) {
  constexpr float kBoundary = 448 * 0x1p-10F;
  const Array x = Array::of_values(HQ_F32, {kBoundary, std::nextafter(kBoundary, 1.0F)});
  const Array scales = Array::of_values(HQ_F32, {0x1p-10F, 0x1p-9F});
  for (const hq_block block : kBlocks) {
    const Shape shape{2, 1, 1};
    check(quantize_case(x.reshaped(shape), quantize_options(block, HQ_RULE_POW2))
              .with_values("scales", scales.reshaped(reference::plain_scale_shape(shape, block))));
  }
}

TEST_P(KnownFaults, ScalePaddingIsWritten) {
  const Array x = Array::filled(HQ_BF16, {5, 128}, 896);
  halquant::BlockwiseOptions options;
  const Array scales = Array::of_values(HQ_F32, {2, 2, 2, 2, 2, 1, 1, 1});
  check(blockwise_case(x, options).with_values("scales", scales.reshaped({1, 8})));

  options.using_ue8m0_scale = 1;
  std::vector<uint32_t> words(5, 0x7F7F7F80);
  words.resize(8, 0x7F7F7F7F);
  check(blockwise_case(x, options)
            .with_values("scales", Array::of_bits(HQ_INT32, words).reshaped({1, 8})));
}

TEST_P(KnownFaults, NanAndInfinityStayVisible) {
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

TEST_P(KnownFaults, NoRowsNeedNoLaunch) {
  for (const Case& test_case : every_dynamic_operator(HQ_BF16, {0, 4096})) {
    Trial trial(context, test_case);
    check(trial);
    EXPECT_TRUE(trial.kernels().empty()) << trial.description();
  }
}

// At four rows a block, that is one block more than a grid's second dimension holds.
TEST_P(KnownFaults, Reaches262141RowsAtFullSize) {
  check_once(once_for_all_targets([] { return every_dynamic_operator(HQ_BF16, {262141, 128}); }));
}

// One element, in either form of the affine operator.
std::vector<Case> affine_forward(float x, float scale, float zero_point, float y) {
  const auto one = [](hq_dtype dtype, float value) { return Array::of_values(dtype, {value}); };
  const AffineInputs in{one(HQ_F32, x), one(HQ_F32, 1), one(HQ_F32, scale),
                        one(HQ_INT32, zero_point)};
  const PerTensorOptions per_tensor = per_tensor_options(scale, zero_point, HQ_INT32);
  return {affine_cases(in, per_channel_options(0))[kForward].with_values("y", one(HQ_F32, y)),
          affine_cases(in, per_tensor)[kForward].with_values("y", one(HQ_F32, y))};
}

TEST_P(KnownFaults, AffineClampsBeforeAnyIntegerConversion) {
  check_each(affine_forward(-3.4e38F, 1e-7F, -128, 0));
}

TEST_P(KnownFaults, AnIntegerZeroPointIsAddedAfterRounding) {
  check_each(affine_forward(0.5F, 1, 1, 0));
}

TEST_P(KnownFaults, AWeightThatRoundsToTheBoundPassesItsGradientOn) {
  for (const hq_dtype dtype : kFloatTypes) {
    const auto one = [&](float value) { return Array::filled(dtype, {1, 1}, value); };
    for (const auto cases : {qat_per_channel_cases, qat_per_tensor_cases}) {
      const auto passes = cases({one(7.2F), one(3), one(1)}, symmetric_options(4));
      check(passes[kBackward].with_values("dw", one(3)));
    }
  }
}

// In bf16 this gamma would be 100.5, and round to 100.
TEST_P(KnownFaults, ABf16InputKeepsTheBitsOfAnF32Gamma) {
  const RmsNormInputs in{Array::filled(HQ_BF16, {2, 64}, 4), Array::filled(HQ_F32, {64}, 100.51F),
                         std::nullopt, Array::filled(HQ_F32, {1}, 1),
                         Array::filled(HQ_INT8, {1}, 0)};
  check(rms_norm_case(in, HQ_INT8).with_values("codes", Array::filled(HQ_INT8, {2, 64}, 101)));
}

}  // namespace
