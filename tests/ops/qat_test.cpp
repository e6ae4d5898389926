// Quantization-aware training, forward and backward. Its accuracy and the sums have their own
// files.
#include <algorithm>
#include <cmath>
#include <halquant/halquant.hpp>

#include "tests/support/fixture.h"
#include "tests/support/patterns.h"
#include "tests/support/static_inputs.h"

namespace {

using namespace support;

Array row_of(const std::vector<float>& values) {
  return Array::of_values(HQ_F32, values).reshaped({1, std::ssize(values)});
}

HQ_TARGET_SUITE(Qat);

// The quotients are 1.25, -0.25, 7.25, -8.5, 7.5 and -infinity. The last two are outside.
TEST_P(Qat, GivesAWorkedSymmetricExample) {
  const QatInputs in{row_of({2.5F, -0.5F, 14.5F, -17, 15, -INFINITY}), row_of({1, 2, 4, 8, 16, 32}),
                     row_of({2})};
  for (const auto cases : {qat_per_channel_cases, qat_per_tensor_cases}) {
    const auto passes = cases(in, symmetric_options(4));
    check(passes[kForward].with_values("y", row_of({2, 0, 14, -16, 14, -16})));
    check(passes[kBackward]
              .with_values("dw", row_of({1, 2, 4, 8, 0, 0}))
              .with_values("dscale", row_of({-0.25F + 0.5F - 1 + 4 + 16 * 7 - 32 * 8})));
  }
}

// u is 0.125, 0.75, -0.75, 1 and -2. The last two are outside.
TEST_P(Qat, GivesAWorkedAsymmetricExample) {
  AsymmetricOptions options = asymmetric_options(5, 2);
  options.clip_val = 0.75F;
  const auto passes = qat_per_group_cases(
      {row_of({1.5F, 4, -2, 5, -7}), row_of({1, 2, 4, 8, 16}), row_of({2}), row_of({1})}, options);
  check(passes[kForward].with_values("y", row_of({2, 4, -2, 4, -2})));
  check(passes[kBackward]
            .with_values("dw", row_of({1, 2, 4, 0, 0}))
            .with_values("dscale", row_of({0.25F + 8 * 1.5F - 16 * 1.5F}))
            .with_values("doffset", row_of({24})));
}

TEST_P(Qat, TakesEveryMixOfDtypes) {
  for (const hq_dtype dtype : kFloatTypes) {
    for (const hq_dtype scale : f32_and(dtype)) {
      for (const int64_t width : {32, 64, 100, 128, 256, 301}) {
        const Array weight = normal(dtype, {19, width});
        const SymmetricOptions symmetric = symmetric_options();
        check_each(qat_per_channel_cases(per_channel_inputs(weight, symmetric, scale), symmetric));
        check_each(qat_per_tensor_cases(per_tensor_inputs(weight, 0.01F, scale), symmetric));
        for (const hq_dtype offset : f32_and(dtype)) {
          const AsymmetricOptions options = asymmetric_options(width);
          check_each(
              qat_per_group_cases(per_group_inputs(weight, options, scale, offset), options));
        }
      }
    }
  }
}

// In PyPTO's per-tensor case the scale is as large as the weights, so that next to nothing clamps.
TEST_P(Qat, PerTensorClampsOnBothSides) {
  for (const hq_dtype dtype : kFloatTypes) {
    for (const Shape& shape : {Shape{3, 50}, {1, 8191}, {4, 2048}, {3, 2731}, {259, 1001}}) {
      const Array weight = normal(dtype, shape);
      const auto passes =
          qat_per_tensor_cases(per_tensor_inputs(weight, 0x1p-7F, dtype), symmetric_options());
      const std::vector<float> y = passes[kForward].values("y").values(0, weight.count());
      EXPECT_GT(std::ranges::count(y, -1), weight.count() / 20);
      EXPECT_GT(std::ranges::count(y, 127 * 0x1p-7F), weight.count() / 20);
      check_each(passes);
    }
  }
}

// A reciprocal in place of the division would show here, and so would a bound that is left out.
TEST_P(Qat, SymmetricWeightsAroundEveryTie) {
  for (const hq_dtype dtype : kFloatTypes) {
    for (const auto& [bits, width] : {std::pair{4, 32}, {8, 272}}) {
      const SymmetricOptions options = symmetric_options(bits);
      QatInputs in = per_channel_inputs(normal(dtype, {100, width}), options, HQ_F32);
      in.weight = around(dtype, in.weight.shape(), [&](int64_t i) {
        const double tie = static_cast<double>(i % width) - (width - 1) / 2.0;
        return tie * std::fmax(in.scale.value(i / width), options.eps);
      });
      check_each(qat_per_channel_cases(in, options));
    }
  }
}

TEST_P(Qat, AsymmetricWeightsAroundEveryTieAndTheClip) {
  for (const hq_dtype dtype : kFloatTypes) {
    for (int32_t bit = 2; bit <= 8; bit++) {
      const int64_t levels = int64_t{1} << (bit - 1);
      const int64_t size = std::max<int64_t>(32, 4 * levels);
      AsymmetricOptions options = asymmetric_options(size, bit);
      options.clip_val = std::array{0.99F, 0.5F, 1.25F}[bit % 3];
      QatInputs in = per_group_inputs(normal(dtype, {20, 2 * size}), options, HQ_F32, dtype);
      in.weight = around(dtype, in.weight.shape(), [&](int64_t i) {
        const int64_t step = i / 2 % (levels + 4);
        const double level = step <= levels ? static_cast<double>(step)
                                            : options.clip_val * static_cast<double>(levels);
        const double p = std::fmax(in.scale.value(i / size), options.eps);
        return (i % 2 == 0 ? level : -level) * p + in.offset.value(i / size);
      });
      check_each(qat_per_group_cases(in, options));
    }
  }
}

// Each extreme weight and gradient has a row to itself, so that one NaN does not hide the others.
TEST_P(Qat, AnyValueGoesThroughTheFormula) {
  for (const hq_dtype dtype : kFloatTypes) {
    const Array odd_ones = extremes(dtype);
    const int64_t count = odd_ones.count();
    const Shape column{count * count, 1};
    const Array across = repeated(odd_ones, count).reshaped(column);
    const Array down = repeated(odd_ones, count).transposed().reshaped(column);
    const Array ones = Array::filled(dtype, column, 1);
    for (const int64_t width : {1, 32, 144}) {
      const auto wide = [&](const Array& values) { return repeated(values, width).transposed(); };
      for (const QatInputs& in : {QatInputs{wide(across), wide(ones), down, ones},
                                  {wide(across), wide(down), ones, ones},
                                  {wide(across), wide(ones), ones, down}}) {
        const float eps = width == 32 ? 0 : 1e-4F;
        check_each(qat_per_channel_cases(in, symmetric_options(4, eps)));
        check_each(qat_per_group_cases(in, asymmetric_options(width, 4, eps)));
      }
    }
  }
}

TEST_P(Qat, AScaleThatIsNotLiveHasNoGradient) {
  const Array weight = normal_with_extremes(HQ_F32, {5, 4001});
  for (const float scale : {0.25F, 0.0F, -3.0F, NAN}) {
    const auto passes =
        qat_per_tensor_cases(per_tensor_inputs(weight, scale, HQ_F32), symmetric_options(4, 0.25F));
    check(passes[kForward]);
    check(passes[kBackward].with_values("dscale", row_of({0})));
  }
}

TEST_P(Qat, TheBoundsNeedNotBeWholeOrHoldZero) {
  const Array weight = normal(HQ_F32, {9, 144});
  for (const auto& [low, high] :
       {std::pair{-2.5F, 3.25F}, {0.0F, 15.0F}, {-15.0F, -0.0F}, {2.0F, 2.0F}, {-3e38F, 3e38F}}) {
    SymmetricOptions options = symmetric_options();
    options.min_v = low;
    options.max_v = high;
    check_each(qat_per_tensor_cases(per_tensor_inputs(weight, 0.2F, HQ_F32), options));
  }
}

TEST_P(Qat, ASumOfNoTermsIsZero) {
  const Array weight(HQ_BF16, {3, 0});
  const QatInputs in{weight, weight, Array::filled(HQ_BF16, {3, 1}, 1)};
  check(qat_per_channel_cases(in, symmetric_options())[kBackward].with_values(
      "dscale", Array::filled(HQ_BF16, {3, 1}, 0)));
  check(qat_per_tensor_cases(per_tensor_inputs(weight, 1, HQ_F32), symmetric_options())[kBackward]
            .with_values("dscale", row_of({0})));
}

TEST_P(Qat, PerTensorBackwardTakesAnyPointersAndALongerWorkspace) {
  for (const hq_dtype dtype : kFloatTypes) {
    const QatInputs in = per_tensor_inputs(normal(dtype, {9, 2048}), 0.3F, dtype);
    const Case plain = qat_per_tensor_cases(in, symmetric_options(4))[kBackward];
    check(plain.with_values("workspace", Array(HQ_F32, {1000})));
    for (const Operand& operand : plain.operands) {
      for (const int64_t slack : {1, 4}) check(plain.with_slack(operand.name, slack));
    }
  }
}

TEST(QatWorkspace, IsAVectorWithAFloatForEachPiece) {
  for (const auto& [rows, pieces] : {std::pair{0, 0}, {1, 1}, {4, 1}, {5, 2}, {153376, 38344}}) {
    const halquant::Tensor workspace = halquant::qat_symmetric_per_tensor_backward_workspace(
        {nullptr, HQ_BF16, {rows, 2048}, halquant::cuda(1)});
    EXPECT_EQ(Shape(workspace.sizes, workspace.sizes + workspace.rank), Shape{pieces});
    EXPECT_EQ(workspace.bytes(), pieces * sizeof(float));
    EXPECT_EQ(workspace.dtype, HQ_F32);
    EXPECT_EQ(workspace.data, nullptr);
    EXPECT_EQ(workspace.device.type, HQ_CUDA);
    EXPECT_EQ(workspace.device.index, 1);
  }
}

TEST_P(Qat, AWeightThatRoundsToTheBoundPassesItsGradientOn) {
  for (const hq_dtype dtype : kFloatTypes) {
    const auto one = [&](float value) { return Array::filled(dtype, {1, 1}, value); };
    for (const auto cases : {qat_per_channel_cases, qat_per_tensor_cases}) {
      const auto passes = cases({one(7.2F), one(3), one(1)}, symmetric_options(4));
      check(passes[kBackward].with_values("dw", one(3)));
    }
  }
}

}  // namespace
