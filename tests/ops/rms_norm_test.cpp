// RMSNorm with quantization. torch_npu's cases are among the goldens.
#include <halquant/halquant.hpp>
#include <limits>

#include "tests/support/fixture.h"
#include "tests/support/patterns.h"
#include "tests/support/static_inputs.h"

namespace {

using namespace support;

constexpr RmsNormDtypes kAllF32{HQ_F32, HQ_F32, HQ_F32, HQ_F32};

HQ_TARGET_SUITE(RmsNorm);

// The root mean square is 2, so the normalised row is 2, 0, 0, 0.
TEST_P(RmsNorm, GivesAWorkedExample) {
  const auto f32 = [](const std::vector<float>& values) {
    return Array::of_values(HQ_F32, values);
  };
  const RmsNormInputs in{f32({4, 0, 0, 0}), f32({3, 1, 1, 1}), f32({1, 0.25F, 0.75F, -100}),
                         f32({0.5F}), Array::of_values(HQ_INT8, {-2})};
  check(rms_norm_case(in, HQ_INT8, rms_norm_options(0))
            .with_values("codes", Array::of_values(HQ_INT8, {12, -2, 0, -128})));
}

TEST_P(RmsNorm, TakesEveryMixOfDtypes) {
  uint64_t seed = 0;
  for (const hq_dtype dtype : kFloatTypes) {
    for (const hq_dtype gamma : f32_and(dtype)) {
      for (const hq_dtype beta : std::set<hq_dtype>{0, HQ_F32, dtype}) {
        for (const hq_dtype scale : kFloatTypes) {
          for (const hq_dtype offset : {HQ_INT8, HQ_F32, HQ_F16, HQ_BF16}) {
            constexpr int64_t kWidths[] = {64, 77, 272, 300, 301};
            seed++;
            const Array x = normal(dtype, {5, kWidths[seed % 5]}, seed);
            check(rms_norm_case(rms_norm_inputs(x, {gamma, beta, scale, offset}, seed),
                                kFormats[seed / 5 % 4]));
          }
        }
      }
    }
  }
}

// Ordinary data would hardly ever show a sum in another order, or a fused operation.
TEST_P(RmsNorm, TheLastBitDecidesCodesOnTies) {
  uint64_t seed = 0;
  for (const int64_t width : {16, 48, 100, 128, 129, 384, 1001, 4096, 7168, 16400, 70001}) {
    for (const hq_dtype dtype : kFloatTypes) {
      for (const hq_dtype format : kFormats) {
        const hq_dtype beta = ++seed % 3 == 0 ? 0 : dtype;
        RmsNormInputs in = rms_norm_inputs(repeated(normal(dtype, {width}, seed), 2),
                                           {HQ_F32, beta, HQ_F32, HQ_F32}, seed);
        in.gamma = gamma_near_ties(in, rms_norm_options().epsilon, format);
        check_once({rms_norm_case(in, format)});
      }
    }
  }
}

TEST_P(RmsNorm, EpsilonIsAddedToTheMean) {
  for (const float epsilon : {0.0F, 1e-42F, 1e-6F, 0.7F, std::numeric_limits<float>::max()}) {
    for (const int64_t width : {64, 259}) {
      const Array x = mixed_blocks(HQ_F32, {3 * kBlockCharacters, width}, halquant::kWholeRow);
      check(rms_norm_case(rms_norm_inputs(x, kAllF32), HQ_E5M2, rms_norm_options(epsilon)));
    }
  }
}

// With an rstd of 0 such a row would look like one of zeros.
TEST_P(RmsNorm, ASumThatOverflowsMakesItsRowNan) {
  for (const hq_dtype dtype : {HQ_F32, HQ_BF16}) {
    for (const int64_t width : {100, 4096}) {
      RmsNormInputs in{Array::filled(dtype, {3, width}, 1), Array::filled(dtype, {width}, 1),
                       std::nullopt, Array::filled(HQ_F32, {1}, 1), Array::filled(HQ_F32, {1}, 3)};
      for (int64_t i = 0; i < width; i++) in.x.set_value(i, 1e19F);
      in.x.set_value(width, std::numeric_limits<float>::infinity());
      for (const auto& [format, nan] :
           {std::pair{HQ_E4M3, 0x7FU}, {HQ_E5M2, 0x7FU}, {HQ_HIF8, 0x80U}, {HQ_INT8, 0U}}) {
        Array codes = Array::filled(format, {3, width}, 4);
        for (int64_t i = 0; i < 2 * width; i++) codes.set_bits(i, nan);
        check(rms_norm_case(in, format).with_values("codes", codes));
      }
    }
  }
}

TEST_P(RmsNorm, AnyValueGoesThroughTheFormula) {
  const Array odd_ones = extremes(HQ_F32);
  RmsNormInputs plain = rms_norm_inputs(normal(HQ_F32, {3, 272}), kAllF32);
  plain.gamma = normal_with_extremes(HQ_F32, {272}, 1);
  plain.beta = normal_with_extremes(HQ_F32, {272}, 2);
  for (int64_t i = 0; i < odd_ones.count(); i++) {
    for (Array RmsNormInputs::* number : {&RmsNormInputs::scale, &RmsNormInputs::offset}) {
      RmsNormInputs in = plain;
      in.*number = Array::of_bits(HQ_F32, {odd_ones.bits(i)});
      for (const hq_dtype format : kFormats) check_once({rms_norm_case(in, format)});
    }
  }
}

// Adding a beta of +0 would lose the sign, and so might a shortcut for the division.
TEST_P(RmsNorm, WithoutBetaAZeroKeepsItsSign) {
  for (const int64_t repeats : {1, 16, 128}) {
    const auto row = [&](const Array& three) {
      return repeated(three, repeats).reshaped({3 * repeats});
    };
    const RmsNormInputs in{row(Array::of_values(HQ_F32, {-0.0F, 0, 1})),
                           row(Array::of_values(HQ_F32, {1, 1, 0})), std::nullopt,
                           Array::of_values(HQ_F32, {0.3F}), Array::of_values(HQ_F32, {-0.0F})};
    check(rms_norm_case(in, HQ_E4M3)
              .with_values("codes", row(Array::of_bits(HQ_E4M3, {0x80, 0, 0}))));
  }
}

// A shortcut for the division may blur a tiny quotient, unless an offset as tiny lets it decide a
// sign.
TEST_P(RmsNorm, QuotientsThatOverflowOrCancelATinyOffsetAreExact) {
  RmsNormInputs in =
      rms_norm_inputs(Array::filled(HQ_F32, {2, 272}, 1), {HQ_F32, 0, HQ_F32, HQ_F32});
  for (const float scale : {0x1.8p-59F, 0.3F, 0x1.234568p+59F}) {
    for (const float size :
         {0x1.555556p-140F, 0x1.555556p-120F, 0x1.555556p-70F, 0x1.FFFFFEp+126F}) {
      for (int64_t i = 0; i < 272; i++)
        in.gamma.set_value(i, size * (1 + static_cast<float>(i - 136) * 0x1p-23F));
      in.scale.set_value(0, scale);
      for (const float offset : {0.0F, -size / scale}) {
        in.offset.set_value(0, offset);
        check_once({rms_norm_case(in, HQ_E5M2, rms_norm_options(0))});
      }
    }
  }
}

TEST_P(RmsNorm, ANumberMayHaveAnyRank) {
  const Case plain = rms_norm_case(rms_norm_inputs(normal(HQ_F32, {3, 40}), kAllF32), HQ_INT8);
  for (const Shape& shape : {Shape{}, {1, 1, 1}}) {
    for (const char* name : {"scale", "offset"}) {
      check(plain.with_values(name, plain.values(name).reshaped(shape)));
    }
  }
}

// In bf16 this gamma would be 100.5, and round to 100.
TEST_P(RmsNorm, ABf16InputKeepsTheBitsOfAnF32Gamma) {
  const RmsNormInputs in{Array::filled(HQ_BF16, {2, 64}, 4), Array::filled(HQ_F32, {64}, 100.51F),
                         std::nullopt, Array::filled(HQ_F32, {1}, 1),
                         Array::filled(HQ_INT8, {1}, 0)};
  check(rms_norm_case(in, HQ_INT8).with_values("codes", Array::filled(HQ_INT8, {2, 64}, 101)));
}

}  // namespace
