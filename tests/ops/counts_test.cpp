// options.counts: the padded rows of a mixture of experts. In every case here the rows that are not
// in use hold poison, and those of the last expert lie behind the guard page.
#include <limits>

#include "tests/support/fixture.h"
#include "tests/support/patterns.h"
#include "tests/support/producer_cases.h"

namespace {

using namespace support;
using Limits = std::numeric_limits<int32_t>;

// quantize, and each producer before it.
class Batch {
 public:
  Batch(hq_dtype dtype, const Shape& shape) : producers_(both_producers(dtype, shape)) {}

  std::vector<Case> into(const Quantizing& how) const {
    const Case composed = quantize_case(producers_[0].y, how);
    return {composed, producers_[0].into(how, composed), producers_[1].into(how)};
  }

 private:
  std::vector<Producer> producers_;
};

std::vector<Quantizing> kernels_with_counts() {
  std::vector<Quantizing> all = quantizings_of_each_kernel();
  std::erase_if(all, [](const Quantizing& how) { return !how.takes_counts(); });
  return all;
}

HQ_TARGET_SUITE(Counts);

TEST_P(Counts, WorkWithEveryFormatBlockAndLayout) {
  const Batch batches[] = {{HQ_BF16, {3, 5, 288}}, {HQ_F16, {3, 5, 130}}, {HQ_F32, {3, 5, 64}}};
  for (const Quantizing& how : every_quantizing()) {
    // A rule has nothing to do with rows.
    const hq_rule rule = how.options.rule;
    if (!how.takes_counts() ||
        (rule != HQ_RULE_DEFAULT && rule != HQ_RULE_DIVIDE && rule != HQ_RULE_CEIL))
      continue;
    for (const Batch& batch : batches) {
      for (const Case& full : batch.into(how)) check_once({with_counts(full, {5, 0, 2})});
    }
  }
}

// Short rows are taken several at a time, and long ones in several steps.
TEST_P(Counts, EndAnywhereAmongRowsOfAnyWidth) {
  for (const Shape& shape : {Shape{4, 70, 16},
                             {4, 35, 32},
                             {4, 19, 64},
                             {4, 19, 128},
                             {4, 9, 258},
                             {2, 3, 4096},
                             {2, 2, 16400},
                             {1, 2, 32784}}) {
    const int64_t rows = shape[1];
    std::vector<int64_t> counts{rows - 1, 1, rows, rows / 2};
    counts.resize(shape[0]);
    const Batch batch(HQ_BF16, shape);
    for (const Quantizing& how : kernels_with_counts()) {
      for (const Case& full : batch.into(how)) check(with_counts(full, counts));
    }
  }
}

TEST_P(Counts, AreClamped) {
  const Batch batch(HQ_F16, {6, 3, 144});
  for (const Quantizing& how : kernels_with_counts()) {
    for (const Case& full : batch.into(how)) {
      check_once({with_counts(full, {-1, 4, Limits::min(), Limits::max(), 0, 1 << 16}),
                  with_counts(full, {0, 0, 0, 0, 0, 0})});
    }
  }
}

// A count beyond T must not reach the rows of padding either.
TEST_P(Counts, LeaveRowsOfPaddingAndFillTheColumns) {
  const std::vector<int64_t> counts{1000, 33, 129};
  const Batch batch(HQ_BF16, {3, 130, 48});
  for (const hq_format format : kByteScaleFormats) {
    for (const Case& full :
         batch.into({small_block_options(format, HQ_RULE_DEFAULT, HQ_SCALES_SWIZZLED)})) {
      check(with_counts(full, counts));
    }
  }
  for (const Case& full : batch.into({quantize_options(kBlock1x128)})) {
    const Array padded = full.values("scales").padded(132, 4, reference::kScaleOne);
    check(with_counts(full.with_values("scales", padded), counts));
  }
}

// A dimension of size 1 is otherwise folded away.
TEST_P(Counts, WorkForOneExpertAndForOneRowEach) {
  for (const Quantizing& how : kernels_with_counts()) {
    for (const Case& full : Batch(HQ_BF16, {1, 6, 256}).into(how))
      check_once({with_counts(full, {4})});
    for (const Case& full : Batch(HQ_BF16, {4, 1, 256}).into(how))
      check_once({with_counts(full, {1, 0, 1, 0})});
  }
}

TEST_P(Counts, WorkWithEmptyTensors) {
  for (const Shape& shape : {Shape{0, 3, 32}, {2, 0, 32}, {2, 3, 0}}) {
    for (const Quantizing& how : kernels_with_counts()) {
      for (const Case& full : Batch(HQ_BF16, shape).into(how)) {
        check_once({with_counts(full, std::vector<int64_t>(shape[0], 2))});
      }
    }
  }
}

TEST_P(Counts, MayHaveAnyStride) {
  for (const Case& full : Batch(HQ_BF16, {3, 4, 128}).into({quantize_options(kWholeRow)})) {
    for (const int64_t stride : {3, -1})
      check(with_counts(full, {1, 4, 2}).with_strides("counts", {stride}));
    check(with_counts(full, {3, 3, 3}).with_strides("counts", {0}));
  }
}

}  // namespace
