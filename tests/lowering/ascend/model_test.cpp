// The model must stop at what it claims to, or the kernels' passing on it would mean little.
#include <gtest/gtest.h>

#include <array>

#include "machine.h"

namespace {

using namespace pto::model;

class Model : public testing::Test {
 protected:
  Model() { start_core(0, false); }

  static View words(int address) { return {Type::kI32, address, 1, 16, 16}; }
  void load_first() { load(words(0), {values.data(), 1, 16, 16}); }

  std::array<int32_t, 16> values{1, 2, 300};
};

TEST_F(Model, NeedsAFlagBetweenPipes) {
  load_first();
  EXPECT_DEATH(move(words(64), words(0)), "race");
  set_flag(Pipe::kLoad, Pipe::kVector, 1);
  EXPECT_DEATH(move(words(64), words(0)), "race");
  wait_flag(Pipe::kLoad, Pipe::kVector, 1);
  move(words(64), words(0));
  EXPECT_DEATH(load_first(), "race");
  EXPECT_DEATH(wait_flag(Pipe::kLoad, Pipe::kVector, 1), "never set");
}

TEST_F(Model, NeedsABarrierBetweenVectorInstructionsOnA2A3Alone) {
  fill(words(0), 1);
  EXPECT_DEATH(move(words(64), words(0)), "race");
  start_core(0, true);
  fill(words(0), 1);
  move(words(64), words(0));
}

TEST_F(Model, KeepsTilesAlignedAndInsideTheBuffer) {
  EXPECT_DEATH(fill(words(16), 0), "not aligned");
  EXPECT_DEATH(fill(words(184 * 1024 - 32), 0), "outside the unified buffer");
}

TEST_F(Model, PadsARaggedRowOnlyToItsBlock) {
  load({Type::kI32, 0, 1, 2, 16}, {values.data(), 1, 2, 2});
  barrier(Pipe::kAll);
  store({values.data(), 1, 16, 16}, words(0));
  EXPECT_EQ(values[1], 2);
  EXPECT_EQ(values[2], 0);
  EXPECT_EQ(values[7], 0);
  EXPECT_NE(values[8], 0);
}

TEST_F(Model, RefusesWhatAChipWouldGetSilentlyWrong) {
  load_first();
  barrier(Pipe::kAll);
  EXPECT_DEATH(compare(Comparison::LT, {Type::kU8, 64, 1, 2, 32}, words(0), words(0)),
               "no such comparison");
  EXPECT_DEATH(convert({Type::kU8, 64, 1, 16, 32}, words(0), true), "saturate");
  EXPECT_DEATH(row_maximum({Type::kF32, 64, 1, 1, 8}, {Type::kF32, 0, 1, 16, 16}, words(128)),
               "subnormal");
  EXPECT_DEATH(expand_rows({Type::kI32, 64, 16, 16, 16}, words(0)), "scalar unit");
  EXPECT_DEATH(load({Type::kI32, 0, 2, 8, 8}, {values.data(), 2, 8, 0}), "gap between rows");
}

}  // namespace
