// Inputs that are transposed, and both orientations from one call.
#include "tests/support/dynamic_cases.h"
#include "tests/support/patterns.h"
#include "tests/support/refusals.h"

namespace {

using namespace support;

std::vector<hq_quantize_options> every_block(hq_rule rule) {
  return {quantize_options(kWholeRow, rule), quantize_options(kWholeRow, rule, HQ_INT8),
          quantize_options(kBlock1x128, rule), quantize_options(kBlock128x128, rule, HQ_E5M2),
          quantize_options(kWholeTensor, rule)};
}

class Transposing : public RefusalTest {
 protected:
  void check_both_calls(const Array& x, const hq_quantize_options& options) {
    check(transposed_input_case(x, options));
    check(with_transpose_case(x, options));
  }
};

HQ_INSTANTIATE_ON(Transposing, all_targets());

TEST_P(Transposing, GivesTheBytesOfACopyInEveryShape) {
  int n = 0;
  for (const Shape& shape :
       {Shape{144, 272}, {131, 257}, {1, 300}, {300, 1}, {2, 3, 129, 5}, {0, 7}, {7, 0}}) {
    for (const hq_quantize_options& options : every_block(kRules[n % 3])) {
      check_both_calls(normal(kFloatTypes[n / 3 % 3], shape, n), options);
      n += 4;
    }
  }
}

TEST_P(Transposing, KeepsEachNanAndEachExtremeInItsOwnBlock) {
  for (const hq_dtype dtype : kFloatTypes) {
    const Array x = mixed_blocks(dtype, {144, 160}, kWholeRow);
    for (hq_quantize_options options : every_block(HQ_RULE_DIVIDE)) {
      check(transposed_input_case(x, options));
      options.amax_floor = 0.5;
      check(with_transpose_case(x.transposed(), options));
    }
  }
}

TEST_P(Transposing, FindsTheMaximumOfALineOfMoreThan128Tiles) {
  for (const int64_t place : {0, 16383, 16384, 16499}) {
    Array x = normal(HQ_BF16, {3, 16500});
    x.set_value(16500 + place, -100);
    check(transposed_input_case(x, quantize_options(kWholeRow)));
    check(with_transpose_case(x, quantize_options(kWholeRow)));
  }
}

TEST_P(Transposing, IsTheSameOnAnyNumberOfThreads) {
  const Array x = normal(HQ_BF16, {700, 900});
  for (const hq_block block : {kWholeRow, kWholeTensor}) {
    check_with_each_thread_count(with_transpose_case(x, quantize_options(block)));
  }
}

TEST_P(Transposing, RefusesWhatItHasNoKernelFor) {
  const Array x = normal(HQ_BF16, {4, 8});
  const Case pair = with_transpose_case(x, quantize_options(kWholeRow));
  const hq_quantize_options hif8 = quantize_options(kWholeRow, HQ_RULE_DIVIDE, HQ_HIF8);
  const auto in_hif8 = [&](const hq_context* given, const Tensors& tensor) {
    return hq_quantize_with_transpose(given, tensor("x"), &hif8, tensor("codes"), tensor("scales"),
                                      tensor("codes_t"), tensor("scales_t"));
  };
  refuses(pair, in_hif8, HQ_ERROR_VALUE, "format");
  Trial trial(context, quantize_case(x, hif8).with_strides("x", {1, 4}));
  expect_refusal(trial, HQ_ERROR_LAYOUT, "x");
}

TEST_P(Transposing, NamesTheOutputOrTheWorkspaceThatIsWrong) {
  const Array x = normal(HQ_BF16, {4, 8});
  const Case pair = with_transpose_case(x, quantize_options(kWholeRow));
  for (const auto& [name, like] : {std::pair{"codes_t", "codes"}, {"scales_t", "scales"}}) {
    Trial trial(context, pair.with_values(name, pair.values(like)));
    expect_refusal(trial, HQ_ERROR_VALUE, name);
  }
  for (const Case& good : {pair, transposed_input_case(x, quantize_options(kWholeRow))}) {
    Trial trial(context, good);
    trial.tensors.erase("workspace");
    expect_refusal(trial, HQ_ERROR_VALUE, "workspace");
  }
}

}  // namespace
