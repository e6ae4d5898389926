// Paddle's operator, with its upstream cases.
#include <algorithm>
#include <limits>

#include "tests/support/accuracy.h"
#include "tests/support/dynamic_cases.h"
#include "tests/support/fixture.h"
#include "tests/support/outputs.h"
#include "tests/support/patterns.h"

namespace {

using namespace support;

constexpr hq_block kMethods[] = {kBlock1x128, kBlock128x128};

BlockwiseOptions both_pairs(hq_block method, bool pow2 = true) {
  halquant::BlockwiseOptions options;
  options.quant_method = method;
  options.input_transpose = 1;
  options.using_pow2_scale = pow2 ? 1 : 0;
  return options;
}

std::vector<BlockwiseOptions> every_option() {
  std::vector<BlockwiseOptions> all = every_flag_setting(both_pairs(kBlock1x128));
  for (const auto& options : every_flag_setting(both_pairs(kBlock128x128))) all.push_back(options);
  return all;
}

// Each setting of the flags that leads to these codes. Runs that equal the reference equal each
// other, and have its error, which is all that upstream asks.
std::vector<Case> upstream_cases(const Array& x, hq_block method, bool pow2) {
  const BlockwiseOptions base = both_pairs(method, pow2);
  const BlockwiseAnswer answer(x, base);
  EXPECT_LE(rms_error(x, answer.direct, method), 0.03) << to_string(x.shape());

  std::vector<Case> cases;
  for (const BlockwiseOptions& options : every_flag_setting(base)) {
    const bool is_pow2 = options.using_pow2_scale != 0 || options.using_ue8m0_scale != 0;
    if (is_pow2 == pow2) cases.push_back(answer.as_case(options));
  }
  return cases;
}

std::vector<Case> upstream_cases(const Array& x) {
  std::vector<Case> cases;
  for (const hq_block method : kMethods) {
    for (const bool pow2 : {false, true}) {
      std::ranges::move(upstream_cases(x, method, pow2), std::back_inserter(cases));
    }
  }
  return cases;
}

class Blockwise : public TargetTest {
 protected:
  // The smaller cases have every setting. This one has every fifth, unless all are asked for.
  void check_largest(hq_block method, bool pow2) {
    const std::vector<Case> all = once_for_all_targets(
        [&] { return upstream_cases(normal(HQ_BF16, {32768, 7168}), method, pow2); });
    std::vector<Case> cases;
    for (size_t i = 0; i < all.size(); i += runs_largest_cases() ? 1 : 5) cases.push_back(all[i]);
    check_once(cases);
  }
};

HQ_INSTANTIATE_ON(Blockwise, all_targets());

TEST_P(Blockwise, EveryOptionWorksOnEveryShape) {
  const Shape shapes[] = {{1, 1},     {5, 515}, {515, 5}, {128, 128}, {144, 656},
                          {130, 257}, {0, 0},   {0, 300}, {301, 0}};
  for (const Shape& shape : shapes) {
    const Array x = mixed_blocks(HQ_BF16, shape, kBlock128x128, shape[0]);
    for (const BlockwiseOptions& options : every_option()) {
      const Case test_case = blockwise_case(x, options);
      expect_outputs_described(test_case, context.device, [&](const hq_tensor* in, Tensors& out) {
        const auto wanted = [&](const char* name) {
          return out.contains(name) ? &out[name] : nullptr;
        };
        return hq_fp8_quant_blockwise_outputs(in, &options, wanted("codes"), wanted("scales"),
                                              wanted("codes_t"), wanted("scales_t"));
      });
      check(test_case);
    }
  }
}

// A CPU stops at the last row, and transposes as many rows at once as a register has bytes.
TEST_P(Blockwise, TheLastTileMayHaveAnyCountOfRows) {
  for (const int64_t rows : {1, 15, 16, 17, 32, 33, 63, 64, 65, 127, 129, 160, 193}) {
    for (const int64_t columns : {32, 200}) {
      const Array x = normal(HQ_BF16, {rows, columns}, rows);
      for (const hq_block method : kMethods) check(blockwise_case(x, both_pairs(method)));
      check(quantize_case(x, quantize_options(kBlock128x128)));
    }
  }
}

TEST_P(Blockwise, QuantizesColumnsOfEveryCharacter) {
  for (const hq_dtype dtype : kFloatTypes) {
    for (const Shape& shape : {Shape{272, 400}, {259, 131}}) {
      const Array x = mixed_blocks(dtype, shape, kBlock1x128).transposed();
      for (const bool pow2 : {false, true}) {
        BlockwiseOptions options = both_pairs(kBlock1x128, pow2);
        for (const hq_dtype format : formats_for(kBlock1x128)) {
          options.output_type = format;
          check(blockwise_case(x, options));
        }
      }
    }
  }
}

TEST_P(Blockwise, FindsAPeakOrANanAnywhereInAColumn) {
  for (const hq_dtype dtype : kFloatTypes) {
    for (const float odd_one : {-100.0F, std::numeric_limits<float>::quiet_NaN()}) {
      for (const int64_t size : {256, 255}) {
        const Array x = normal_with_diagonal(dtype, size, odd_one);
        check(blockwise_case(x, both_pairs(kBlock1x128)));
      }
    }
  }
}

TEST_P(Blockwise, EpsilonIsTheFloorOfBothPairs) {
  const Array x = normal(HQ_F32, {144, 272});
  for (BlockwiseOptions options : every_option()) {
    options.epsilon = options.quant_method.rows == 1 ? 2.7F : 40.0F;
    check(blockwise_case(x, options));
  }
}

TEST_P(Blockwise, Ue8m0HoldsScalesOfEveryKind) {
  for (const hq_block method : kMethods) {
    const Array x = mixed_blocks(HQ_F32, {300, 128 * kBlockCharacters}, method);
    BlockwiseOptions options = both_pairs(method);
    options.using_ue8m0_scale = 1;
    check(blockwise_case(x, options));
    check(blockwise_case(x.transposed(), options));
  }
}

TEST_P(Blockwise, IgnoresAPairThatIsNotAskedFor) {
  const Array x = normal(HQ_F16, {16, 256});
  for (const bool transposed : {false, true}) {
    BlockwiseOptions options = both_pairs(kBlock1x128);
    options.input_transpose = options.return_transpose_only = transposed ? 1 : 0;
    Trial trial(context, blockwise_case(x, options));
    for (const char* name : {"codes", "scales", "codes_t", "scales_t"}) {
      trial.tensors.emplace(name, halquant::Tensor());  // of no dtype
    }
    check(trial);
  }
}

TEST_P(Blockwise, NullOptionsAreTheDefaults) {
  Case defaults = blockwise_case(normal(HQ_BF16, {5, 300}), HQ_FP8_QUANT_BLOCKWISE_OPTIONS_INIT);
  defaults.call = [](const hq_context* where, const Tensors& tensor) {
    return hq_fp8_quant_blockwise(where, tensor("x"), nullptr, tensor("codes"), tensor("scales"),
                                  nullptr, nullptr);
  };
  check(defaults);
}

TEST_P(Blockwise, ScalePaddingIsWritten) {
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

TEST_P(Blockwise, PassesPaddlesSmallerCases) {
  check_once(upstream_cases(normal(HQ_F16, {1536, 4096})));
  check_once(upstream_cases(normal(HQ_BF16, {80, 4096})));
  check_once(upstream_cases(normal(HQ_BF16, {129, 508})));
}

TEST_P(Blockwise, PassesPaddlesMiddleCaseAtFullSize) {
  check_once(once_for_all_targets([] { return upstream_cases(normal(HQ_F16, {8184, 2560})); }));
}

// Four tests, because each answer takes a gigabyte.
TEST_P(Blockwise, PassesPaddles1x128CaseAtFullSize) { check_largest(kBlock1x128, false); }
TEST_P(Blockwise, PassesPaddles1x128Pow2CaseAtFullSize) { check_largest(kBlock1x128, true); }
TEST_P(Blockwise, PassesPaddles128x128CaseAtFullSize) { check_largest(kBlock128x128, false); }
TEST_P(Blockwise, PassesPaddles128x128Pow2CaseAtFullSize) { check_largest(kBlock128x128, true); }

}  // namespace
