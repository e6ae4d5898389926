// Ranks, strides, alignments and sizes, each tried on every operator.
#include <algorithm>

#include "bench/harness/memory.h"
#include "tests/support/arena.h"
#include "tests/support/dynamic_cases.h"
#include "tests/support/fixture.h"
#include "tests/support/patterns.h"
#include "tests/support/random_cases.h"
#include "tests/support/static_cases.h"

namespace {

using namespace support;

// The backward with a workspace takes contiguous tensors only.
std::vector<Case> every_strided_operator(hq_dtype dtype, const Shape& shape) {
  std::vector<Case> cases = every_operator(dtype, shape);
  std::erase_if(cases, [](const Case& test_case) { return test_case.has("workspace"); });
  return cases;
}

class Layouts : public TargetTest {
 protected:
  // Changes one operand at a time, in an aligned and in a ragged case.
  void check_each_operand(const std::function<void(Operand&)>& change) {
    for (const hq_dtype dtype : {HQ_F32, HQ_BF16}) {
      for (const Shape& shape : {Shape{144, 256}, {131, 150}}) {
        for (const Case& plain : every_strided_operator(dtype, shape)) {
          for (const Operand& operand : plain.operands) {
            Case changed = plain;
            change(changed.operand(operand.name));
            check(changed);
          }
        }
      }
    }
  }
};

HQ_INSTANTIATE_ON(Layouts, all_targets());

TEST_P(Layouts, AVectorIsOneRow) {
  for (const int64_t length : {0, 1, 256, 1001}) {
    const Array x = normal(HQ_F16, {length});
    check(encode_case(x, HQ_INT8));
    for (const hq_block block : {kWholeRow, kBlock1x128}) {
      const Case quantize = quantize_case(x, quantize_options(block));
      check(quantize);
      check(dequantize_case(quantized_in(quantize), block, HQ_F16));
    }
    check(dequantize_case(random_packed(HQ_E4M3, {length}), kBlock1x128, HQ_F16));
  }
}

TEST_P(Layouts, EveryRankWithAnyStrides) {
  Random random(1);
  for (size_t rank = 2; rank <= HQ_MAX_RANK; rank++) {
    for (const int64_t alignment : {16, 1}) {
      Shape shape{rank <= 4 ? 130 : 3, alignment == 16 ? 272 : 133};
      while (shape.size() < rank) shape.insert(shape.begin(), shape.size() % 3 == 2 ? 3 : 2);
      if (rank == 2) shape[0] = 144;
      for (Case& test_case : every_strided_operator(kFloatTypes[rank % 3], shape)) {
        check(test_case);
        for (int round = 0; round < 3; round++) {
          for (Operand& operand : test_case.operands) scramble(operand, alignment, random);
          check(test_case);
        }
      }
    }
  }
}

// The others could be merged into one matrix, but this operand cannot.
TEST_P(Layouts, AGapBetweenTheBatchesOfOneOperand) {
  for (const Case& plain : every_strided_operator(HQ_BF16, {2, 3, 5, 256})) {
    for (const Operand& operand : plain.operands) {
      Shape strides = operand.strides;
      strides[0] += 16;
      check(plain.with_strides(operand.name, strides));
    }
  }
}

TEST_P(Layouts, AnyElementAlignedPointer) {
  for (const int64_t slack : {1, 2, 4, 8}) {
    check_each_operand([&](Operand& operand) { operand.slack = slack; });
  }
}

TEST_P(Layouts, AnyRowStride) {
  for (const int64_t gap : {1, 2, 4, 8, 1000}) {
    check_each_operand(
        [&](Operand& operand) { operand.strides = strides_with_gap(operand.values.shape(), gap); });
  }
}

TEST_P(Layouts, RowsInReverse) {
  check_each_operand([](Operand& operand) { operand.strides[0] *= -1; });
}

TEST_P(Layouts, ScalesWithAStrideInEveryDimension) {
  check_each_operand([](Operand& operand) {
    if (!is_scales(operand)) return;
    for (int64_t& stride : operand.strides) stride *= 3;
  });
}

// PyTorch leaves any number there.
TEST_P(Layouts, TheStrideOfADimensionOfSizeOneIsIgnored) {
  for (const Shape& shape : {Shape{1, 256}, {1, 5, 1, 100}}) {
    for (Case& test_case : every_operator(HQ_F16, shape)) {
      for (Operand& operand : test_case.operands) {
        for (size_t dim = 0; dim < free_dimensions(operand); dim++) {
          if (operand.values.shape()[dim] == 1) operand.strides[dim] = dim == 0 ? 0 : 12345;
        }
      }
      check(test_case);
    }
  }
}

TEST_P(Layouts, AnInputRowRepeatedByStrideZero) {
  const Array row = normal(HQ_BF16, {256});
  Array x(HQ_BF16, {144, 256});
  for (int64_t i = 0; i < x.count(); i++) x.set_bits(i, row.bits(i % 256));
  for (const hq_block block : kBlocks) {
    check(quantize_case(x, quantize_options(block)).with_strides("x", {0, 1}));
  }
}

TEST_P(Layouts, RowScalesAsAColumn) {
  const Case plain = quantize_case(normal(HQ_F32, {3, 7, 100}), quantize_options(kWholeRow));
  const Case column = plain.with_values("scales", quantized_in(plain).scales.reshaped({3, 7, 1}));
  check(column);
  check(column.with_strides("scales", {2, 6, 100}));
}

TEST_P(Layouts, EmptyTensorsNeedNoMemory) {
  for (const Shape& shape : {Shape{0, 0}, {0, 130}, {130, 0}, {0, 5, 130}, {2, 0, 3, 130}}) {
    for (const Case& test_case : every_operator(HQ_BF16, shape)) {
      check(test_case);
      Trial trial(context, test_case);
      for (const Operand& operand : test_case.operands) {
        if (operand.values.count() == 0) trial.tensors[operand.name].data = nullptr;
      }
      check(trial);
    }
  }
}

// Two of a GPU grid's three dimensions end at 65535.
TEST_P(Layouts, MoreThan65535TilesDownAtFullSize) {
  check_once(
      once_for_all_targets([] { return every_dynamic_operator(HQ_BF16, {65535 * 128 + 131, 3}); }));
}

TEST_P(Layouts, StaticOperatorsOnManyRowsAndOnALongOneAtFullSize) {
  check_once(once_for_all_targets([] {
    std::vector<Case> cases = static_operators_on(normal(HQ_BF16, {65535 * 4 + 3, 4}));
    std::ranges::move(static_operators_on(normal(HQ_BF16, {1, 65535 * 64 + 144})),
                      std::back_inserter(cases));
    return cases;
  }));
}

TEST_P(Layouts, MoreThan65535Batches) { check_once(every_operator(HQ_BF16, {65535 + 7, 3, 16})); }

TEST_P(Layouts, MoreThan65535BatchesThatCannotBeMerged) {
  for (Case& test_case : every_strided_operator(HQ_F16, {65535 + 7, 2, 16})) {
    test_case.operands.front().strides[0] += 16;
    check(test_case);
  }
}

// Only the rows themselves are touched, so the host never backs the gigabytes between them.
TEST_P(Layouts, OffsetsBeyond32Bits) {
  constexpr int64_t kRows = 3;
  constexpr int64_t kColumns = 256;
  constexpr int64_t kRowStride = (int64_t{1} << 30) + 16;
  for (const Case& test_case : every_strided_operator(HQ_BF16, {kRows, kColumns})) {
    const Operand& input = test_case.operands.front();
    const int64_t width = reference::element_bytes(input.values.dtype());
    const Arena arena(context.device, kRows * kRowStride * width);
    for (int64_t row = 0; row < kRows; row++) {
      const std::byte* from = input.values.data() + row * kColumns * width;
      harness::upload(context.device, arena.begin() + row * kRowStride * width,
                      {from, from + kColumns * width});
    }
    Trial trial(context, test_case);
    trial.tensors[input.name].data = arena.begin();
    trial.tensors[input.name].strides[0] = kRowStride;
    check(trial);
  }
}

}  // namespace
