// One scale for a whole tensor, measured or given.
#include <cmath>

#include "tests/reference/codec.h"
#include "tests/support/dynamic_cases.h"
#include "tests/support/fixture.h"
#include "tests/support/outputs.h"
#include "tests/support/patterns.h"
#include "tests/support/static_inputs.h"

namespace {

using namespace support;

// The values that one step of the measurement takes.
constexpr int64_t kPiece = 16384;

Array number(float value) { return Array::of_values(HQ_F32, {value}); }

class TensorScale : public TargetTest {
 protected:
  // Both of the calls that measure, with `peak` at each of these places in turn.
  void check_finds(Array x, float peak, const std::vector<int64_t>& places, int64_t gap = 0) {
    for (const int64_t place : places) {
      const uint32_t before = x.bits(place);
      x.set_value(place, peak);
      check(quantize_case(x, quantize_options(kWholeTensor)).with_row_gap(gap));
      check(global_scale_case(x).with_row_gap(gap));
      x.set_bits(place, before);
    }
  }
};

HQ_INSTANTIATE_ON(TensorScale, all_targets());

TEST_P(TensorScale, GivesAWorkedExample) {
  const Array x = Array::of_values(HQ_BF16, {1, -3, 254, 7}).reshaped({2, 2});
  const Array codes = Array::of_values(HQ_INT8, {0, -2, 127, 4}).reshaped({2, 2});
  for (const Case& test_case :
       {quantize_case(x, quantize_options(kWholeTensor, HQ_RULE_DIVIDE, HQ_INT8)),
        given_scale_case(x, 2, HQ_INT8)}) {
    check(test_case.with_values("codes", codes).with_values("scales", number(2)));
  }
  check(dequantize_case({codes, number(2)}, kWholeTensor, HQ_F16)
            .with_values("y", Array::of_values(HQ_F16, {0, -4, 254, 8}).reshaped({2, 2})));
}

TEST_P(TensorScale, OutputsAreDescribedAndFilledForEveryRank) {
  for (const Shape& shape : {Shape{}, {0}, {301}, {5, 0}, {2, 3, 1, 66}}) {
    const Array x = normal(HQ_F16, shape);
    const halquant::Tensor scale(nullptr, HQ_F32, {1}, context.device);
    for (const hq_scale_layout layout : {HQ_SCALES_PLAIN, HQ_SCALES_SCALED_MM}) {
      for (const bool given : {false, true}) {
        hq_quantize_options options = quantize_options(kWholeTensor);
        options.scale_layout = layout;
        Case test_case = given ? given_scale_case(x, 0.3F, HQ_E4M3) : quantize_case(x, options);
        test_case.call = quantize_call(options);
        check(test_case);
        check(dequantize_case(quantized_in(test_case), kWholeTensor, HQ_F32));

        options.scale = given ? &scale : nullptr;
        expect_outputs_described(test_case, context.device, [&](const hq_tensor* in, Tensors& out) {
          if (!given)
            halquant::throw_if_failed(hq_quantize_workspace(in, &options, &out["workspace"]));
          return hq_quantize_outputs(in, &options, &out["codes"], &out["scales"]);
        });
      }
    }
  }
}

TEST_P(TensorScale, IsMeasuredByEachRuleForATensorOfEveryCharacter) {
  uint64_t seed = 0;
  for (const hq_dtype dtype : kFloatTypes) {
    for (hq_quantize_options options : every_format_and_rule(kWholeTensor)) {
      for (int64_t i = 0; i < kBlockCharacters; i++) {
        const Array x = mixed_blocks(dtype, {3, i % 2 == 0 ? 64 : 67}, kBlock128x128, seed++);
        options.amax_floor = options.scale_max = 0;
        check_once({quantize_case(x, options)});
        options.amax_floor = i % 3 == 0 ? 1e-40F : 3.3F;
        options.scale_max = 4.7F;
        check_once({quantize_case(x, options)});
      }
    }
  }
}

TEST_P(TensorScale, FindsAPeakOrANanInAnyLane) {
  for (const hq_dtype dtype : kFloatTypes) {
    for (int64_t place = 0; place < 272; place++) {
      Array x = Array::filled(dtype, {272 + place % 2}, 1);
      x.set_value(place, place % 3 == 0 ? NAN : -100);
      check_once({global_scale_case(x)});
    }
  }
}

TEST_P(TensorScale, FindsAPeakOrANanInAnyPiece) {
  for (const auto& [dtype, peak] :
       {std::pair{HQ_F32, NAN}, {HQ_F16, -INFINITY}, {HQ_BF16, -100.0F}}) {
    check_finds(normal(dtype, {2 * kPiece + 1}), peak, {0, 5000, kPiece - 1, kPiece, 2 * kPiece});
    check_finds(normal(dtype, {2, kPiece + 16}), peak, {kPiece + 15, kPiece + 16, 2 * kPiece + 31},
                16);
  }
}

// Rows with gaps cannot be joined, so these have more pieces than one piece holds.
TEST_P(TensorScale, FindsAPeakInAnyOfManyRows) {
  check_finds(normal(HQ_BF16, {kPiece + 3, 2}), -100, {0, 2 * kPiece - 1, 2 * kPiece + 5}, 1);
  check_finds(normal(HQ_F32, {3, 2, 50, 16}), NAN, {0, 1700, 4799}, 16);
}

TEST_P(TensorScale, ThreadsChangeNothing) {
  for (const Shape& shape : {Shape{300007}, {601, 480}}) {
    const Array x = normal(HQ_BF16, shape);
    check_with_each_thread_count(quantize_case(x, quantize_options(kWholeTensor)).with_row_gap(16));
    check_with_each_thread_count(given_scale_case(x, 0.01F, HQ_E4M3).with_row_gap(16));
  }
}

TEST_P(TensorScale, ANanOrAnInfinitySpoilsAllOfIt) {
  for (const float odd_one : {NAN, INFINITY}) {
    const Array x = Array::of_values(HQ_BF16, {1, 0, -2, odd_one}).reshaped({2, 2});
    for (const hq_rule rule : kRules) {
      check(quantize_case(x, quantize_options(kWholeTensor, rule))
                .with_values("codes", Array::filled(HQ_E4M3, {2, 2}, NAN))
                .with_values("scales", Array::of_bits(HQ_F32, {0x7FC00000})));
    }
  }
}

TEST_P(TensorScale, TheWorkspaceMayBeLongerAndAnywhere) {
  const Array x = normal(HQ_F16, {3, kPiece});
  for (const Case& plain :
       {quantize_case(x, quantize_options(kWholeTensor)), global_scale_case(x)}) {
    check(plain.with_values("workspace", Array(HQ_F32, {1000})));
    check(plain.with_slack("workspace", 1));
  }
}

TEST(TensorScaleWorkspace, IsEmptyUnlessTheWholeTensorIsMeasured) {
  const halquant::Tensor x(nullptr, HQ_BF16, {4096, 4096}, halquant::cuda(1));
  const halquant::Tensor scale(nullptr, HQ_F32, {1}, x.device);
  halquant::QuantizeOptions options;
  EXPECT_EQ(halquant::quantize_workspace(x, options).bytes(), 0U);
  EXPECT_EQ(halquant::quantize_workspace(x, halquant::QuantizeOptions(HQ_MXFP4)).bytes(), 0U);
  options.block = kWholeTensor;
  for (const halquant::Tensor& workspace :
       {halquant::quantize_workspace(x, options), halquant::global_scale_workspace(x)}) {
    EXPECT_GT(workspace.bytes(), 0U);
    EXPECT_LT(workspace.bytes(), x.bytes() / 1000);
    EXPECT_EQ(workspace.device.index, 1);
  }
  options.scale = &scale;
  EXPECT_EQ(halquant::quantize_workspace(x, options).bytes(), 0U);
}

// Unlike a measured scale, it puts no bound on the quotients.
TEST_P(TensorScale, AGivenOneDividesEvery16BitValue) {
  for (const hq_dtype dtype : {HQ_F16, HQ_BF16}) {
    for (const hq_dtype format : kFormats) {
      for (const float scale : {0.013F, 3.0F, -0x1.8p-100F, 0x1.4p-130F, 0x1.Cp126F}) {
        check_once({given_scale_case(every_value(dtype), scale, format)});
      }
    }
  }
}

TEST_P(TensorScale, AGivenOneRoundsOnceAtEveryTie) {
  Random random(0);
  for (const hq_dtype format : kFormats) {
    const std::vector<float> ties = reference::Codec::of(format).ties();
    for (int round = 0; round < 60; round++) {
      const float scale =
          std::exp2(static_cast<float>(round % 2 == 0 ? 10 : 125) * random.uniform());
      const Array x = around(HQ_F32, {1024}, [&](int64_t i) {
        return double{ties[i / 2 % ties.size()]} * (i % 2 == 0 ? scale : -scale);
      });
      check_once({given_scale_case(x, scale, format)});
    }
  }
}

TEST_P(TensorScale, AnyGivenValueGoesThroughTheFormula) {
  const Array scales = extremes(HQ_F32);
  for (const hq_dtype dtype : kFloatTypes) {
    const Array x = repeated(extremes(dtype), 16);
    for (int64_t i = 0; i < scales.count(); i++) {
      for (const hq_dtype format : kFormats)
        check_once({given_scale_case(x, scales.value(i), format)});
    }
  }
  check(given_scale_case(number(1), NAN, HQ_E5M2)
            .with_values("scale", Array::of_bits(HQ_F32, {0xFF800001}))
            .with_values("scales", Array::of_bits(HQ_F32, {0x7FC00000})));
}

TEST_P(TensorScale, AGivenOneMayHaveAnyRank) {
  const Case plain = given_scale_case(normal(HQ_F32, {3, 40}), 0.3F, HQ_HIF8);
  for (const Shape& shape : {Shape{}, {1, 1, 1}}) {
    check(plain.with_values("scale", number(0.3F).reshaped(shape)));
  }
}

}  // namespace
