// quantize_rms_norm and quantize_swiglu: fused against composed, and the edges of their formulas.
#include <algorithm>
#include <cfloat>
#include <cmath>

#include "tests/support/fixture.h"
#include "tests/support/outputs.h"
#include "tests/support/patterns.h"
#include "tests/support/producer_cases.h"
#include "tests/support/producer_inputs.h"
#include "tests/support/static_inputs.h"

namespace {

using namespace support;

constexpr hq_dtype kHalves[] = {HQ_F16, HQ_BF16};

class Producers : public TargetTest {
 protected:
  // The library's quantize and its fused call are held to the very same bytes.
  void check_against_composed(hq_dtype dtype) {
    std::vector<Producer> producers = both_producers(dtype, {5, 288});
    producers.push_back(rms_norm({normal(dtype, {2, 3, 130}), normal(HQ_F32, {130})}));
    Trial trial(context, Case());
    for (const Producer& producer : producers) {
      for (const Quantizing& how : every_quantizing()) {
        const Case composed = quantize_case(producer.y, how);
        trial.load(composed);
        check(trial);
        const size_t quantizers = trial.kernels().size();

        const Case fused = producer.into(how, composed);
        trial.load(fused);
        check(trial);
        const bool is_fused = how.is_fused(dtype);
        EXPECT_EQ(trial.kernels().size(), is_fused ? 1 : 1 + quantizers) << trial.description();
        EXPECT_EQ(fused.has("workspace"),
                  !is_fused && (!fused.has("y") || composed.has("workspace")))
            << trial.description();
      }
    }
  }

  void check_each_kernel(const Producer& producer) {
    for (const Quantizing& how : quantizings_of_each_kernel()) {
      const bool is_own_kernel = how.is_fused(producer.y.dtype()) || !how.is_fused(HQ_F16);
      if (is_own_kernel) check_once({producer.into(how)});
    }
  }

  void check_each_kernel(Producer producer, const Array& y) {
    producer.y = y;
    for (Operand& operand : producer.operands) {
      if (operand.name == "y") operand.values = y;
    }
    check_each_kernel(producer);
  }
};

HQ_INSTANTIATE_ON(Producers, all_targets());

TEST_P(Producers, FusedEqualsComposedForF32) { check_against_composed(HQ_F32); }
TEST_P(Producers, FusedEqualsComposedForF16) { check_against_composed(HQ_F16); }
TEST_P(Producers, FusedEqualsComposedForBf16) { check_against_composed(HQ_BF16); }

TEST_P(Producers, AreOneKernelAtAnyWidthStrideAndAlignment) {
  for (const int64_t width : {2, 130, 4096, 32770}) {
    for (const Producer& producer : both_producers(HQ_BF16, {2, 1, width})) {
      for (const Quantizing& how : fused_quantizings()) {
        Case awkward = producer.into(how).with_row_gap(3).with_slack("x", 1);
        if (how.takes_counts()) awkward = with_counts(awkward, {0, 1});
        Trial trial(context, awkward);
        check(trial);
        auto kernels = trial.kernels();
        // On Ascend the ragged end of a map's row is a launch of its own, of the same kernel.
        if (GetParam().starts_with("ascend"))
          kernels.erase(std::ranges::unique(kernels).begin(), kernels.end());
        EXPECT_EQ(kernels.size(), 1U) << trial.description();
      }
    }
  }
}

TEST_P(Producers, TakeTheOptionsOfAMeasurement) {
  for (const Producer& producer : both_producers(HQ_BF16, {3, 272})) {
    for (const hq_block block : {kWholeRow, kBlock1x128, kWholeTensor}) {
      hq_quantize_options options = quantize_options(block);
      options.scale_max = 100.5F;
      for (const float floor : {0.F, 50.F}) {
        options.amax_floor = floor;
        check_once({producer.into({options})});
      }
    }
  }
}

TEST_P(Producers, AnyGivenScaleGoesThroughTheFormula) {
  const Array scales = extremes(HQ_F32);
  for (const Producer& producer : both_producers(HQ_BF16, {2, 144})) {
    for (const float scale : scales.values(0, scales.count())) {
      check_once({producer.into(by_given_scale(scale)),
                  producer.into({small_block_options(HQ_NVFP4), std::nullopt, scale})});
    }
  }
}

TEST_P(Producers, TakeAVectorAndEmptyTensors) {
  for (const Shape& shape : {Shape{130}, {0}, {3, 0}, {0, 130}}) {
    for (const Producer& producer : both_producers(HQ_F16, shape)) check_each_kernel(producer);
  }
}

TEST_P(Producers, FillPaddedScales) {
  for (const Producer& producer : both_producers(HQ_BF16, {2, 5, 272})) {
    const Case plain = producer.into({quantize_options(kBlock1x128)});
    check(plain.with_values("scales", plain.values("scales").padded(8, 6, reference::kScaleOne)));
  }
}

// A piece of a row would have another sum, and another scale.
TEST_P(Producers, ThreadsChangeNothingOnLongRows) {
  if (context.device.type != HQ_CPU) GTEST_SKIP() << "only a CPU has threads";
  for (const Producer& producer : both_producers(HQ_BF16, {2, 100002})) {
    context.threads = 7;
    check_each_kernel(producer);
  }
}

// Two of a GPU grid's three dimensions end at 65535.
TEST_P(Producers, TakeMoreThan65535RowsOrBlocksAtFullSize) {
  check_once(once_for_all_targets([] {
    std::vector<Case> cases;
    for (const Shape& shape : {Shape{65535 * 4 + 3, 16}, {1, 65535 * 128 + 144}}) {
      for (const Producer& producer : both_producers(HQ_BF16, shape)) {
        for (const Quantizing& how : quantizings_of_each_kernel())
          cases.push_back(producer.into(how));
      }
    }
    return cases;
  }));
}

// h is 4, 0, 0, 0, whose root mean square is 2.
TEST_P(Producers, TheNormGivesAWorkedExample) {
  for (const hq_dtype dtype : kFloatTypes) {
    const auto row = [&](const std::vector<float>& values) {
      return Array::of_values(dtype, values);
    };
    const NormInputs in{row({1, -2, 0, 0.5F}), row({-64.5F, 5, 5, 5}), row({3, 2, 0, -0.5F})};
    check(rms_norm(in, {.epsilon = 0, .gamma_offset = 1, .returns_y = true})
              .into({quantize_options(kWholeRow, HQ_RULE_DIVIDE, HQ_INT8)})
              .with_values("residual", row({4, 0, 0, 0}))
              .with_values("y", row({-127, 0, 0, 0}))
              .with_values("codes", Array::of_values(HQ_INT8, {-127, 0, 0, 0}))
              .with_values("scales", Array::filled(HQ_F32, {}, 1)));
  }
}

// Ordinary data would hardly ever show a sum in another order, or a fused operation.
TEST_P(Producers, TheLastBitDecidesTheNormOnTies) {
  uint64_t seed = 0;
  for (const hq_dtype dtype : kHalves) {
    for (const int64_t width : {16, 100, 128, 1002, 4096, 7168}) {
      NormInputs in = with_residual(normal(dtype, {1, width}, seed), seed);
      in.gamma = gamma_near_ties_of_y(reference::added_to_residual(in), NormChoices().epsilon);
      check_each_kernel(rms_norm(in, {.returns_y = true}));
      seed++;
    }
  }
}

TEST_P(Producers, TheNormTakesAnyValues) {
  for (const hq_dtype dtype : kFloatTypes) {
    // Each pair of an x and a residual fills a row.
    const Array odd_ones = extremes(dtype);
    const int64_t count = odd_ones.count();
    const Array x = repeated(odd_ones, count).reshaped({count * count});
    const Array residual = repeated(odd_ones, count).transposed();
    check_each_kernel(rms_norm(
        {repeated(x, 16).transposed(), normal(dtype, {16}), repeated(residual, 16).transposed()},
        {.epsilon = 0, .returns_y = true}));

    for (const hq_dtype gamma : f32_and(dtype)) {
      const NormInputs in{mixed_blocks(dtype, {kBlockCharacters, 144}, kWholeRow),
                          normal_with_extremes(gamma, {144})};
      for (const auto& [epsilon, offset] :
           {std::pair{1e-42F, -0.F}, {0.7F, -1.F}, {FLT_MAX, FLT_MAX}}) {
        check_each_kernel(rms_norm(in, {epsilon, offset, true}));
      }
    }
  }
}

// With an rstd of 0 such a row would look like one of zeros. In f16 it is h that overflows.
TEST_P(Producers, ASumThatOverflowsMakesItsRowNan) {
  for (const hq_dtype dtype : kFloatTypes) {
    const Array half = Array::filled(dtype, {2, 144}, dtype == HQ_F16 ? 40000 : 1e18F);
    check_each_kernel(rms_norm({half, Array::filled(dtype, {144}, 1), half}, {.returns_y = true}),
                      Array::filled(dtype, {2, 144}, NAN));
  }
}

// 256 + 1 is 256 in bf16, so every h is the same.
TEST_P(Producers, TheNormIsThatOfTheNarrowedSum) {
  const Array residual = repeated(Array::of_values(HQ_BF16, {1, 0}), 32).reshaped({64});
  const NormInputs in{Array::filled(HQ_BF16, {64}, 256), Array::filled(HQ_F32, {64}, 1.0039F),
                      residual};
  check_each_kernel(rms_norm(in, {.epsilon = 0, .returns_y = true}),
                    Array::filled(HQ_BF16, {64}, 1));
}

// Narrowing gamma, or its sum with the offset, would each give another y.
TEST_P(Producers, GammaAndItsOffsetAreAddedInF32) {
  const Array ones = Array::filled(HQ_BF16, {2, 64}, 1);
  check_each_kernel(rms_norm({ones, Array::filled(HQ_F32, {64}, -0.9990234375F)}, {0, 1, true}),
                    Array::filled(HQ_BF16, {2, 64}, 0x1p-10F));
  // The rstd is 1 / 2 but for epsilon, which makes it 1 / sqrt(4.02).
  check_each_kernel(
      rms_norm({Array::filled(HQ_BF16, {2, 64}, 2), Array::filled(HQ_BF16, {64}, 0x1.8p-9F)},
               {0.02F, 1, true}),
      ones);
}

// Without a residual nothing is added, and so -0 stays. Gamma's -0 becomes +0 by its offset.
TEST_P(Producers, TheNormKeepsTheSignsOfZeros) {
  for (const hq_dtype dtype : kFloatTypes) {
    const auto row = [&](const std::vector<float>& four) {
      return repeated(Array::of_values(dtype, four), 8).reshaped({32});
    };
    check_each_kernel(
        rms_norm({row({-0.F, 0, 2, -0.F}), row({1, 1, -0.F, -1})}, {.returns_y = true}),
        row({-0.F, 0, 0, 0}));
  }
}

// The SiLU of 32 is 32, and that of -200 is -0.
TEST_P(Producers, SwigluGivesAWorkedExample) {
  for (const hq_dtype dtype : kFloatTypes) {
    const Array x = Array::of_values(dtype, {100, 32, 0, -200, 2, -50, 5, 3});
    check_each_kernel(swiglu(x), Array::of_values(dtype, {200, -1600, 0, -0.F}));
    check_each_kernel(swiglu(x, 40), Array::of_values(dtype, {80, -1280, 0, -0.F}));
  }
}

// Each pair of a gate and an up has a row, so that its scale shows it. The limits narrow to 0, to a
// subnormal, up, down and to infinity.
TEST_P(Producers, SwigluTakesAnyValuesUnderAnyLimit) {
  for (const hq_dtype dtype : kFloatTypes) {
    const Array odd_ones = extremes(dtype);
    const int64_t count = odd_ones.count();
    Array x = Array::filled(dtype, {count * count, 32}, 0);
    for (int64_t row = 0; row < x.rows(); row++) {
      x.set_bits(row * 32 + row % 16, odd_ones.bits(row / count));
      x.set_bits(row * 32 + row % 16 + 16, odd_ones.bits(row % count));
    }
    check_each_kernel(swiglu(x));
    for (const float limit : {1e-45F, dtype == HQ_F16 ? 1e-6F : 1e-39F, 0.7F, 2.3F, FLT_MAX}) {
      check_each_kernel(swiglu(x, limit));
    }
  }
}

// Products that are subnormal or overflow among them.
TEST_P(Producers, SwigluRoundsItsProductOnce) {
  for (const hq_dtype dtype : kHalves) {
    check_each_kernel(swiglu(random_bits(dtype, {1024, 4})));
  }
}

TEST_P(Producers, SwigluDescribesOutputsOfHalfTheWidth) {
  const Producer producer = swiglu(normal(HQ_F16, {2, 3, 600}));
  for (const Quantizing& how : every_quantizing()) {
    Case described = producer.into(how);
    std::erase_if(described.operands,
                  [](const Operand& each) { return each.role == Role::kScratch; });
    expect_outputs_described(described, context.device, [&](const hq_tensor* x, Tensors& out) {
      return hq_quantize_swiglu_outputs(x, &how.options, &out["codes"], &out["scales"]);
    });
  }
}

}  // namespace
