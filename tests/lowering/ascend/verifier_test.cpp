// A valid kernel is broken in one way at a time, and must be refused for that reason.
#include "lowering/ascend/builder.h"
#include "tests/lowering/ascend/programs.h"

namespace {

using namespace ascend_test;
using namespace hq::gen::ascend;
using enum Code;
using Halide::Internal::Variable;
using testing::HasSubstr;

std::string verdict(const Program& program, const Chip& chip) {
  return outcome([&] { verify(program, chip); });
}

Op& first(Program& program, Code code) {
  Op* found = nullptr;
  for_each_op(program.body, [&](Op& op) {
    if (found == nullptr && op.code == code) found = &op;
  });
  if (found == nullptr) throw std::logic_error("the kernel has no " + name_of(code));
  return *found;
}

Tile& result_of(Op& op) {
  if (!op.result) throw std::logic_error(name_of(op.code) + " has no result");
  return *op.result;
}

void erase_all(Program& program, const std::function<bool(const Op&)>& is_unwanted) {
  std::erase_if(program.body, is_unwanted);
  for_each_op(program.body, [&](Op& op) {
    std::erase_if(op.body, is_unwanted);
    std::erase_if(op.otherwise, is_unwanted);
  });
}

// It has loads, stores, a staged block, both reductions and a transpose.
const Program& quantizer() {
  static const Program program = real_kernel(
      "quantize",
      {{"input", "bf16"}, {"output", "e4m3"}, {"max_width", "128"}, {"transposed", "true"}});
  return program;
}

class Verifier : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override { ASSERT_EQ(verdict(kernel, chip), "accepted"); }
  void expect_refused(const std::string& reason) {
    EXPECT_THAT(verdict(kernel, chip), HasSubstr(reason));
  }
  Buffer& buffer_of(Op& op) { return kernel.buffers[result_of(op).buffer]; }

  const Chip& chip = chip_named(GetParam());
  Program kernel = finished(quantizer(), chip);
};

INSTANTIATE_TEST_SUITE_P(, Verifier, testing::Values("a2a3", "a5"),
                         [](const auto& chip) { return chip.param; });

TEST_P(Verifier, HoldsBuffersToTheChipsBudget) {
  Buffer& buffer = buffer_of(first(kernel, kLoad));
  buffer.address = (GetParam() == "a5" ? 248 : 184) * 1024 - 2 * buffer.bytes;
  insert_flags(kernel, chip);
  EXPECT_EQ(verdict(kernel, chip), "accepted");
  buffer.address += kBlockBytes;
  expect_refused("the unified buffer of " + GetParam());
}

TEST_P(Verifier, RefusesAMisalignedBuffer) {
  buffer_of(first(kernel, kLoad)).address += 16;
  expect_refused("not aligned to 32 bytes");
}

TEST_P(Verifier, RefusesMisalignedRows) {
  result_of(first(kernel, kLoad)).columns -= 8;
  expect_refused("not aligned to 32 bytes");
}

TEST_P(Verifier, RefusesAStripPastTheEndOfItsStage) {
  for_each_op(kernel.body, [](Op& op) {
    if (op.code == kFor && op.name.starts_with("padded")) op.scalar = 5;
  });
  expect_refused("lies outside");
}

TEST_P(Verifier, RefusesAPlaceThatItCannotWorkOut) {
  result_of(first(kernel, kLoad)).offset = Variable::make(kIntLane, "width");
  expect_refused("cannot be checked");
}

TEST_P(Verifier, RefusesTilesThatDisagree) {
  first(kernel, kSelect).operands[1].columns /= 2;
  expect_refused("TSEL do not agree");
}

TEST_P(Verifier, RefusesAMissingScratchTile) {
  first(kernel, kRowMax).scratch.reset();
  expect_refused("TROWMAX needs a scratch tile");
}

TEST_P(Verifier, RefusesAConversionThatNoChipHas) {
  Op& conversion = first(kernel, kConvert);
  conversion.operands[0].type = kFloatLane;
  result_of(conversion).type = Halide::Int(8);
  expect_refused("has no TCVT of float32 to int8");
}

TEST_P(Verifier, RefusesADivisionByAScalar) {
  Op& division = first(kernel, kDiv);
  division.by_row = false;
  division.operands.pop_back();
  division.scalar = 3.F;
  expect_refused("has no TDIV of float32 with a scalar");
}

TEST_P(Verifier, RefusesAnInstructionInPlace) {
  Op& shift = first(kernel, kShiftRight);
  result_of(shift) = shift.operands[0];
  expect_refused("writes over one of its own operands");
}

TEST_P(Verifier, RefusesAReadOfWhatIsNeverWritten) {
  erase_all(kernel, [](const Op& op) { return op.code == kTranspose; });
  expect_refused("TSTORE reads");
}

TEST_P(Verifier, RefusesAReadOfWhatOnlyOneBranchWrites) {
  const Op* whole = &first(kernel, kLoad);
  for_each_op(kernel.body, [&](Op& op) {
    if (!op.body.empty() && &op.body.back() == whole) op.otherwise.clear();
  });
  expect_refused("TMOV reads");
}

TEST_P(Verifier, RefusesARaggedLoadOverStaleLanes) {
  const int loaded = result_of(first(kernel, kLoad)).buffer;
  erase_all(kernel, [&](const Op& op) {
    return op.code == kFill && op.result && op.result->buffer == loaded;
  });
  expect_refused("TLOAD reads");
}

TEST_P(Verifier, RefusesAStageWithAStripLeftOut) {
  for_each_op(kernel.body, [](Op& op) {
    if (op.code == kFor && op.name.starts_with("padded")) op.scalar = 3;
  });
  expect_refused("before it is written");
}

TEST_P(Verifier, RefusesTwoLiveBuffersInOnePlace) {
  const auto stage = std::ranges::find_if(
      kernel.buffers, [](const Buffer& buffer) { return buffer.name.starts_with("padded"); });
  buffer_of(first(kernel, kRowMax)).address = stage->address;
  expect_refused("after it is overwritten");
}

TEST_P(Verifier, RefusesABufferInTheOtherHalfOfADoubleOne) {
  const Buffer& twice = buffer_of(first(kernel, kLoad));
  buffer_of(first(kernel, kRowMax)).address = twice.address + twice.bytes;
  expect_refused("lies in the double buffer of PIPE_MTE2");
}

TEST_P(Verifier, FindsTheRaceOfADoubleBufferThatIsNeverFlipped) {
  erase_all(kernel, [](const Op& op) { return op.code == kFlip; });
  expect_refused("races with");
}

TEST_P(Verifier, RefusesAReadOfAHalfWhoseTurnIsOver) {
  const Op* whole = &first(kernel, kLoad);
  for_each_op(kernel.body, [&](Op& op) {
    if (!op.body.empty() && &op.body.back() == whole) {
      op.otherwise.push_back({.code = kFlip, .result = whole->result});
    }
  });
  expect_refused("TMOV reads");
}

TEST_P(Verifier, RefusesAnExpansionThatWouldTakeTheScalarUnit) {
  result_of(first(kernel, kRowExpand)).columns *= 2;
  expect_refused("TROWEXPAND do not agree");
}

TEST_P(Verifier, NeedsTheFlagsBetweenEachPairOfPipes) {
  std::set<std::pair<Pipe, Pipe>> pairs;
  for_each_op(kernel.body, [&](const Op& op) {
    if (op.code == kSetFlag) pairs.emplace(op.flag.from, op.flag.to);
  });
  using enum Pipe;
  for (const std::pair<Pipe, Pipe>& pair : {std::pair{kLoad, kVector},
                                            {kVector, kLoad},
                                            {kVector, kStore},
                                            {kStore, kVector},
                                            {kScalar, kVector},
                                            {kVector, kScalar}}) {
    SCOPED_TRACE(name_of(pair.first) + " to " + name_of(pair.second));
    EXPECT_TRUE(pairs.contains(pair));
    Program broken = kernel;
    erase_all(broken, [&](const Op& op) { return std::pair{op.flag.from, op.flag.to} == pair; });
    EXPECT_THAT(verdict(broken, chip), HasSubstr("races with"));
  }
}

TEST_P(Verifier, RefusesAWaitThatNeverEnds) {
  erase_all(kernel, [](const Op& op) { return op.code == kSetFlag; });
  expect_refused("would wait for ever");
}

TEST_P(Verifier, RefusesAFlagThatIsLeftSet) {
  kernel.body.push_back({.code = kSetFlag, .flag = {Pipe::kLoad, Pipe::kVector}});
  expect_refused("still set when the kernel ends");
  kernel.body.push_back(kernel.body.back());
  expect_refused("is set already");
}

TEST_P(Verifier, RefusesAFlagThatALoopLeavesSet) {
  first(kernel, kFor).body.push_back({.code = kSetFlag, .flag = {Pipe::kLoad, Pipe::kVector}});
  expect_refused("on only some paths");
}

TEST_P(Verifier, RefusesANinthEvent) {
  first(kernel, kSetFlag).flag.event = 8;
  expect_refused("event 8 does not exist");
}

// Within one iteration all is in order. The next load overwrites what the store may still be
// reading.
TEST_P(Verifier, FindsARaceBetweenIterations) {
  Program copy;
  const Tile tile = copy.new_tile(kIntLane, 1, 64);
  const Transfer whole{"x", 0, 64, 1, 64};
  const Flag loaded{Pipe::kLoad, Pipe::kStore};
  copy.body = {{.code = kLoad, .result = tile, .transfer = whole},
               {.code = kSetFlag, .flag = loaded},
               {.code = kWaitFlag, .flag = loaded},
               {.code = kStore, .operands = {tile}, .transfer = whole}};
  place(copy);
  EXPECT_EQ(verdict(copy, chip), "accepted");
  copy.body = {{.code = kFor, .scalar = 2, .name = "n", .body = copy.body}};
  EXPECT_THAT(verdict(copy, chip), HasSubstr("TLOAD races with"));
  insert_flags(copy, chip);
  EXPECT_EQ(verdict(copy, chip), "accepted");
}

TEST(Chips, OnlyA2A3NeedsBarriersInTheVectorPipe) {
  Program kernel = finished(quantizer(), a2a3());
  EXPECT_THAT(verdict(kernel, a5()), HasSubstr("a5 has no pipe_barrier"));
  erase_all(kernel,
            [](const Op& op) { return op.code == kBarrier && op.flag.from == Pipe::kVector; });
  EXPECT_EQ(verdict(kernel, a5()), "accepted");
  EXPECT_THAT(verdict(kernel, a2a3()), HasSubstr("races with PIPE_V"));
}

TEST(Chips, AKernelForA5IsNotOneForA2A3) {
  EXPECT_THAT(verdict(finished(quantizer(), a5()), a2a3()), HasSubstr("a2a3 has no TC"));
}

TEST(Chips, A2A3DoesNotOrderIntegers) {
  Program program;
  Builder builder(program);
  builder.compare(kLess, builder.fill(64, 1), builder.fill(64, 2));
  EXPECT_EQ(verdict(finished(program, a2a3()), a2a3()), "accepted");
  program = finished(program, a5());
  EXPECT_EQ(verdict(program, a5()), "accepted");
  EXPECT_THAT(verdict(program, a2a3()), HasSubstr("a2a3 has no TCMP LT of int32"));
}

TEST(Chips, AnUnknownOneIsNamed) {
  EXPECT_THAT(outcome([] { chip_named("a4"); }), HasSubstr("\"a4\""));
}

}  // namespace
