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

std::vector<Case> every_strided_operator(hq_dtype dtype, const Shape& shape) {
  std::vector<Case> cases = every_operator(dtype, shape);
  std::erase_if(cases, [](const Case& test_case) { return !test_case.takes_strides(); });
  return cases;
}

bool has_free_rows(const Operand& operand) { return free_dimensions(operand) > 0; }

class Layouts : public TargetTest {
 protected:
  // Changes one operand at a time by each amount, in two aligned cases. A ragged one runs the
  // unaligned kernels whatever the amount, so it gets only the first.
  void check_each_operand(const std::vector<int64_t>& amounts,
                          const std::function<void(Operand&, int64_t)>& change) {
    for (const hq_dtype dtype : kFloatTypes) {
      const bool ragged = dtype == HQ_F16;
      for (const Case& plain :
           every_strided_operator(dtype, ragged ? Shape{131, 150} : Shape{144, 160})) {
        for (const Operand& operand : plain.operands) {
          for (const int64_t amount : std::span(amounts).first(ragged ? 1 : amounts.size())) {
            Case changed = plain;
            Operand& edited = changed.operand(operand.name);
            change(edited, amount);
            const bool restrided = edited.strides != operand.strides;
            if (restrided ? has_free_rows(operand) : edited.slack != 0) check(changed);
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
      Shape shape{rank <= 3 ? 130 : 3, alignment == 16 ? 160 : 133};
      while (shape.size() < rank) shape.insert(shape.begin(), shape.size() == 3 ? 3 : 2);
      if (rank == 2) shape[0] = 144;
      for (Case& test_case : every_strided_operator(kFloatTypes[rank % 3], shape)) {
        check(test_case);
        for (int round = 0; round < 2; round++) {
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
      if (!has_free_rows(operand)) continue;
      Shape strides = operand.strides;
      strides[0] += 16;
      check(plain.with_strides(operand.name, strides));
    }
  }
}

TEST_P(Layouts, AnyElementAlignedPointer) {
  check_each_operand({1, 2, 4, 8}, [](Operand& operand, int64_t slack) { operand.slack = slack; });
}

TEST_P(Layouts, AnyRowStride) {
  check_each_operand({1, 2, 4, 8, 208}, [](Operand& operand, int64_t gap) {
    operand.strides = strides_with_gap(operand.values.shape(), gap);
  });
}

TEST_P(Layouts, RowsInReverse) {
  check_each_operand({-1}, [](Operand& operand, int64_t factor) { operand.strides[0] *= factor; });
}

TEST_P(Layouts, ScalesWithAStrideInEveryDimension) {
  check_each_operand({3}, [](Operand& operand, int64_t factor) {
    if (!is_scales(operand)) return;
    for (int64_t& stride : operand.strides) stride *= factor;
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

TEST_P(Layouts, NormAndFakeQuantOnManyRowsAndOnALongOneAtFullSize) {
  check_once(once_for_all_targets([] {
    std::vector<Case> cases = static_operators_on(normal(HQ_BF16, {65535 * 4 + 3, 4}));
    std::ranges::move(static_operators_on(normal(HQ_BF16, {1, 65535 * 64 + 144})),
                      std::back_inserter(cases));
    return cases;
  }));
}

// Two of a GPU grid's three dimensions end at 65535.
TEST_P(Layouts, MoreThan65535BatchesAtFullSize) {
  check_once(once_for_all_targets([] { return every_operator(HQ_BF16, {65535 + 7, 3, 16}); }));
}

TEST_P(Layouts, MoreThan65535BatchesThatCannotBeMergedAtFullSize) {
  check_once(once_for_all_targets([] {
    std::vector<Case> cases = every_strided_operator(HQ_F16, {65535 + 7, 2, 16});
    for (Case& test_case : cases) test_case.operands.front().strides[0] += 16;
    return cases;
  }));
}

// Only the rows themselves are touched, so the host never backs the gigabytes between them.
TEST_P(Layouts, OffsetsBeyond32Bits) {
  constexpr int64_t kRows = 3;
  constexpr int64_t kColumns = 256;
  constexpr int64_t kRowStride = (int64_t{1} << 30) + 16;
  for (const Case& test_case : every_strided_operator(HQ_BF16, {kRows, kColumns})) {
    const Operand& input = test_case.operands.front();
    const int64_t width = reference::element_bytes(input.values.dtype());
    const int64_t row_bytes = input.values.columns() * width;
    const Arena arena(context.device, kRows * kRowStride * width);
    for (int64_t row = 0; row < kRows; row++) {
      const std::byte* from = input.values.data() + row * row_bytes;
      harness::upload(context.device, arena.begin() + row * kRowStride * width,
                      {from, from + row_bytes});
    }
    Trial trial(context, test_case.with_row_gap(16));  // for the workspace that such rows need
    trial.tensors[input.name].data = arena.begin();
    trial.tensors[input.name].strides[0] = kRowStride;
    check(trial);
  }
}

TEST_P(Layouts, NoRowsNeedNoLaunch) {
  for (const Case& test_case : every_dynamic_operator(HQ_BF16, {0, 4096})) {
    const auto is_written = [](const Operand& operand) {
      return is_result(operand) && operand.values.count() > 0;
    };
    if (std::ranges::any_of(test_case.operands, is_written)) continue;  // a scale for the tensor
    Trial trial(context, test_case);
    check(trial);
    EXPECT_TRUE(trial.kernels().empty()) << trial.description();
  }
}

// At four rows a block, that is one block more than a grid's second dimension holds.
TEST_P(Layouts, Reaches262141RowsAtFullSize) {
  check_once(once_for_all_targets([] { return every_dynamic_operator(HQ_BF16, {262141, 128}); }));
}

}  // namespace
