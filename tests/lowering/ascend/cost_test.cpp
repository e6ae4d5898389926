// The cost model's own arithmetic, and the forms that keep the kernels cheap by it.
#include "lowering/ascend/cost.h"

#include "lowering/ascend/double_buffers.h"
#include "tests/lowering/ascend/programs.h"

namespace {

using namespace ascend_test;
using namespace hq::gen::ascend;
using enum Code;

constexpr int kTile = 4096;

// Loads each of the modelled call's 128 rows, squares it so often, and stores it.
Cost cost_of_squares(int count) {
  Program program;
  Builder builder(program);
  DoubleBuffers buffers(builder);
  const Transfer row{"x", 0, kTile, 1, kTile};
  const Block body = builder.nested([&] {
    Tile tile = buffers.receive(Pipe::kLoad, kFloatLane, 1, kTile, [&](const Tile& half) {
      builder.add({.code = kLoad, .result = half, .transfer = row});
    });
    for (int n = 1; n < count; n++) tile = builder.compute(kMul, {tile, tile});
    buffers.send({kMul, tile, {tile, tile}}, kFloatLane, 1, row);
  });
  builder.add({.code = kFor, .scalar = 128, .name = "row", .body = body});
  buffers.close();
  return estimate_cost(finish(program, a2a3()), 0);
}

TEST(Costs, CountWhatATileTakes) {
  const Cost cost = cost_of_squares(3);
  EXPECT_EQ(cost.tile_rows * cost.tile_columns, kTile);
  EXPECT_EQ(cost.vector_instructions, 3);
  EXPECT_EQ(cost.bytes_moved, 2 * 4 * kTile);
  EXPECT_EQ(cost.buffer_bytes, (2 + 2 + 2) * 4 * kTile);
  EXPECT_EQ(cost.vector_cycles, 3 * (10 + 2 * 64.) / kTile);
}

TEST(Costs, TheSlowerOfTransfersAndArithmeticHidesTheOther) {
  const double loading = 4 / 58.6;
  EXPECT_NEAR(cost_of_squares(1).cycles, loading, 0.02 * loading);
  const Cost busy = cost_of_squares(4);
  EXPECT_NEAR(busy.cycles, busy.vector_cycles, 0.02 * busy.vector_cycles);
}

Program kernel(const std::string& generator, const std::string& input, const std::string& output,
               int width) {
  return finish(
      real_kernel(generator,
                  {{"input", input}, {"output", output}, {"max_width", std::to_string(width)}}),
      a2a3());
}

TEST(Costs, TheCommonKernelsKeepTheirBudgets) {
  EXPECT_LE(estimate_cost(kernel("quantize", "bf16", "int8", 0), 0).cycles, 0.6);
  EXPECT_LE(estimate_cost(kernel("quantize", "bf16", "e4m3", 128), 128).cycles, 1.3);
  EXPECT_LE(estimate_cost(kernel("dequantize", "e4m3", "bf16", 128), 128).cycles, 0.8);
  EXPECT_LE(estimate_cost(kernel("rms_norm_quant", "bf16", "int8", 0), 0).cycles, 1.0);
}

TEST(Costs, NoConstantIsFilledInsideALoop) {
  const Program program = kernel("quantize", "bf16", "e4m3", 128);
  const Uses writes = writes_in(program.body);
  int before = 0;
  for (const Op& outer : program.body) {
    before += outer.code == kFill ? 1 : 0;
    for_each_op(outer.body, [&](const Op& op) {
      if (op.code == kFill && op.result && Halide::Internal::is_const(op.scalar)) {
        EXPECT_GT(writes.at(op.result->buffer), 1) << op.scalar;
      }
    });
  }
  EXPECT_GT(before, 0);
}

}  // namespace
