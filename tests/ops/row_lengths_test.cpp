// Rows so short that several share a vector or a warp, and so long that one is shared out.
#include "tests/support/dynamic_cases.h"
#include "tests/support/fixture.h"
#include "tests/support/patterns.h"
#include "tests/support/static_cases.h"
#include "tests/support/static_inputs.h"

namespace {

using namespace support;

HQ_TARGET_SUITE(RowLengths);

TEST_P(RowLengths, EveryShortOneGivesTheReferencesBytes) {
  for (int64_t columns = 1; columns <= 128; columns++) {
    const Array x = mixed_blocks(kFloatTypes[columns % 3], {64 + columns % 5, columns}, kWholeRow);
    const hq_dtype format = columns % 4 < 2 ? HQ_E4M3 : HQ_INT8;
    check(quantize_case(x, quantize_options(kWholeRow, kRules[columns / 3 % 3], format)));
  }
}

TEST_P(RowLengths, ShortOnesTakeStridedScalesBatchesAndThreads) {
  const Case batch = quantize_case(normal(HQ_BF16, {3, 70, 9}), quantize_options(kWholeRow));
  check(batch.with_strides("scales", {1, 3}));
  check(batch.with_strides("scales", {-140, -2}));
  check(batch.with_strides("x", {700, 9, 1}));
  check_with_each_thread_count(
      quantize_case(normal(HQ_BF16, {30001, 7}), quantize_options(kWholeRow)));
}

TEST_P(RowLengths, ALongOneIsMeasuredInPiecesIfThereIsAWorkspace) {
  constexpr int64_t kColumns = 5 * 16384 + 3;
  int n = 0;
  for (const int64_t place : {int64_t{0}, int64_t{16384}, kColumns - 1}) {
    Array x = normal(kFloatTypes[n], {3, kColumns});
    x.set_value(place, -99);
    x.set_value(kColumns + place, std::numeric_limits<float>::infinity());
    const hq_quantize_options options = quantize_options(kWholeRow, kRules[n], kFormats[n]);
    Trial trial(context,
                with_quantize_workspace(quantize_case(x, options), options).with_row_gap(n++));
    check(trial);
    EXPECT_TRUE(trial.kernels().at(0).starts_with("maximum")) << trial.kernels().at(0);
  }
}

TEST_P(RowLengths, EveryShortRunOfAChannelHasItsOwnScale) {
  for (const int64_t run : {1, 2, 3, 7, 8, 9, 17, 33, 63, 100, 1030}) {
    for (const Shape& shape : {Shape{1, 2500 / run + 1, run}, {run < 10 ? 1031 : 9, 3, run}}) {
      const PerChannelOptions options = per_channel_options(1);
      check_each(
          affine_cases(affine_inputs(normal(HQ_F32, shape), options, HQ_INT32, run), options));
    }
  }
}

}  // namespace
