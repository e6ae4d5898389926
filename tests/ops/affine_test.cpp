// Affine fake quantization, forward and backward. FlagGems' cases are among the goldens.
#include <algorithm>
#include <cmath>

#include "tests/support/fixture.h"
#include "tests/support/patterns.h"
#include "tests/support/static_inputs.h"

namespace {

using namespace support;

class Affine : public TargetTest {
 protected:
  // The dtypes and the range change with each call.
  Passes<PerChannelOptions> next_cases(const Shape& shape, int32_t axis) {
    calls_++;
    const PerChannelOptions options =
        calls_ % 2 == 0 ? per_channel_options(axis) : per_channel_options(axis, 0, 15);
    const Array x = normal_with_extremes(kFloatTypes[calls_ % 3], shape, calls_);
    return affine_cases(affine_inputs(x, options, kZeroPointTypes[calls_ / 3 % 3], calls_),
                        options);
  }

  // Calls `test` with [outer, channels, inner] on axis 1.
  void for_each_extent(const std::function<void(const Case&)>& test) {
    for (const int64_t inner : {1, 3, 9, 16, 49, 63, 64, 100, 196, 4097}) {
      for (const int64_t channels : {1, 3, 32, 2051}) {
        for (const int64_t outer : {1, 2, 9, 48}) {
          if (outer * channels * inner > 120000) continue;
          for (const Case& pass : next_cases({outer, channels, inner}, 1)) test(pass);
        }
      }
    }
  }

 private:
  uint64_t calls_ = 0;
};

HQ_INSTANTIATE_ON(Affine, all_targets());

TEST_P(Affine, EveryAxisOfEveryRank) {
  const Shape sizes{2, 3, 1, 2, 5, 2, 3, 4};
  for (int32_t rank = 1; rank <= HQ_MAX_RANK; rank++) {
    for (int32_t axis = -rank; axis < rank; axis++) {
      check_each(next_cases(Shape(sizes.end() - rank, sizes.end()), axis));
    }
  }
}

TEST_P(Affine, AnyInnerExtentAndCountOfChannels) {
  for_each_extent([&](const Case& pass) { check(pass); });
}

TEST_P(Affine, AnyExtentsWithGapsAndStridedScales) {
  for_each_extent([&](const Case& pass) {
    Case strided = pass.with_strides("scale", {3}).with_strides("zero_point", {-2});
    check_once({strided.with_row_gap(1)});
    for (Operand& operand : strided.operands) {
      if (!is_scales(operand)) operand.strides[0] += operand.name == "x" ? 16 : 4;
    }
    check_once({strided});
  });
}

// A thread's piece of a row may start anywhere in the cycle of the channels.
TEST_P(Affine, LongRowsAreCutIntoPieces) {
  for (const Shape& shape : {Shape{1, 400001, 1},
                             {1, 70001, 9},
                             {2, 2051, 49},
                             {9, 509, 196},
                             {100003, 3, 1},
                             {4096, 3, 49},
                             {1, 3, 200003}}) {
    for (const Case& pass : next_cases(shape, 1)) check_with_each_thread_count(pass);
  }
}

// A division in place of the reciprocal, or a fused addition of the zero point, would show here.
TEST_P(Affine, ValuesAroundEveryTie) {
  constexpr int64_t kChannels = 48;
  constexpr int64_t kLevels = 272;
  for (const hq_dtype dtype : kFloatTypes) {
    for (const hq_dtype zero_point_dtype : kZeroPointTypes) {
      for (const int32_t axis : {0, 1}) {
        const Shape shape = axis == 0 ? Shape{kChannels, kLevels} : Shape{kLevels, kChannels};
        const PerChannelOptions options = per_channel_options(axis);
        AffineInputs in = affine_inputs(Array(dtype, shape), options, zero_point_dtype);
        in.x = around(dtype, shape, [&](int64_t i) {
          const int64_t channel = axis == 0 ? i / kLevels : i % kChannels;
          const int64_t level = axis == 0 ? i % kLevels : i / kChannels;
          const double tie = static_cast<double>(level) - 135.5;
          return (tie - in.zero_point.value(channel)) * in.scale.value(channel);
        });
        check_each(affine_cases(in, options));
      }
    }
  }
}

TEST_P(Affine, AnyScaleGoesThroughTheFormula) {
  const Array scales = extremes(HQ_F32);
  const int64_t count = scales.count();
  for (const hq_dtype dtype : kFloatTypes) {
    const Array rows = repeated(repeated(extremes(dtype), 4), count);
    const Array dy = normal_with_extremes(dtype, rows.shape());
    for (const hq_dtype zero_point_dtype : kZeroPointTypes) {
      const Array zeros = Array::filled(zero_point_dtype, {count}, 0);
      check_each(affine_cases({rows, dy, scales, zeros}, per_channel_options(0, 0, 255)));
      check_each(affine_cases({rows.transposed(), dy.transposed(), scales, zeros},
                              per_channel_options(1, -255, 0)));
    }
    for (int64_t i = 0; i < count; i++) {
      const hq_dtype zero_point_dtype = i / 2 % 2 == 0 ? HQ_INT32 : HQ_F32;
      check_each(
          affine_cases({rows, dy}, per_tensor_options(scales.value(i), -0.0F, zero_point_dtype)));
    }
  }
}

TEST_P(Affine, AnyRange) {
  const Array x = normal_with_extremes(HQ_F32, {40, 80});
  const std::pair<int64_t, int64_t> ranges[] = {
      {5, 5}, {0, 1}, {-32768, 32767}, {INT32_MIN, INT32_MAX}, {INT64_MIN, INT64_MAX}};
  for (const auto& [low, high] : ranges) {
    const auto zero_point = static_cast<float>(std::min<int64_t>(high, 5));
    const AffineInputs in{x, gradient_for(x), Array::filled(HQ_F32, {80}, 3e-5F),
                          Array::filled(HQ_INT32, {80}, zero_point)};
    check_each(affine_cases(in, per_channel_options(1, low, high)));
    check_each(affine_cases(in, per_tensor_options(3e-10F, zero_point, HQ_INT32, low, high)));
  }
}

TEST_P(Affine, PerTensorTakesAnyRank) {
  for (const Shape& shape : {Shape{}, {1}, {1001}, {2, 3, 1, 2, 5, 2, 3, 4}}) {
    const Array x = normal(HQ_F16, shape);
    check_each(affine_cases({x, gradient_for(x)}, per_tensor_options(0.01F, -7, HQ_INT32)));
  }
}

TEST_P(Affine, AnEmptyTensorMayHaveChannelsOrNone) {
  for (const int32_t axis : {0, 1, 2}) check_each(next_cases({2, 0, 3}, axis));
}

TEST_P(Affine, InfinitiesAndNanClampAndHaveNoGradient) {
  const auto f32 = [](const std::vector<float>& values) {
    return Array::of_values(HQ_F32, values);
  };
  for (const hq_dtype zero_point_dtype : {HQ_INT32, HQ_F32}) {
    const auto passes = affine_cases({f32({INFINITY, -INFINITY, NAN, 1}), f32({2, -2, 2, 2})},
                                     per_tensor_options(0.5F, 3, zero_point_dtype, -8, 7));
    check(passes[kForward].with_values("y", f32({2, -5.5F, -5.5F, 1})));
    check(passes[kBackward].with_values("dx", f32({0, -0.0F, 0, 2})));
  }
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

TEST_P(Affine, ClampsBeforeAnyIntegerConversion) {
  check_each(affine_forward(-3.4e38F, 1e-7F, -128, 0));
}

TEST_P(Affine, AnIntegerZeroPointIsAddedAfterRounding) {
  check_each(affine_forward(0.5F, 1, 1, 0));
}

}  // namespace
