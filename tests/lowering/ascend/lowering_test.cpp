// What has no tile instructions is an error that names it, and never a scalar loop.
#include "lowering/ascend/backend.h"
#include "lowering/common/markers.h"
#include "tests/lowering/ascend/programs.h"

namespace {

using namespace ascend_test;
using namespace hq::gen;
using Halide::cast;
using Halide::Func;
using Halide::Var;
using testing::HasSubstr;

class Lowering : public testing::Test {
 protected:
  Lowering() {
    input.dim(0).set_min(0);
    input.dim(1).set_min(0);
  }

  Expr inside() const { return x < width && y < 8; }
  Expr value() const { return load_if(inside(), input(x, y), input.type()); }

  void define(const Expr& stored) { output(x, y) = store_if(inside(), stored); }

  void in_tiles(int columns = 64) {
    const Var column(ascend::kColumnLoop);
    const Var row(ascend::kRowLoop);
    output.split(x, x, column, columns, Halide::TailStrategy::RoundUp).rename(y, row);
    output.reorder(column, row, x);
  }

  std::string source() {
    output.output_buffer().dim(0).set_bounds(0, 8192).dim(1).set_bounds(0, 8);
    return ascend::emit_source(
        output.compile_to_module({width, input}, "kernel", lowering_target()).functions().back(),
        "a2a3");
  }

  void expect_refused(const std::string& reason) {
    EXPECT_THAT(outcome([&] { source(); }), HasSubstr(reason));
  }

  void expect_refused(const Expr& stored, const std::string& reason) {
    output = Func("output");
    define(stored);
    in_tiles();
    expect_refused(reason);
  }

  const Var x{"x"};
  const Var y{"y"};
  Halide::Param<int> width{"width"};
  Halide::ImageParam input{Halide::Int(32), 2, "input"};
  Func output{"output"};
};

TEST_F(Lowering, ANewAlgorithmNeedsOnlyASchedule) {
  define(max(value() + 7, 0));
  in_tiles();
  EXPECT_THAT(source(), testing::AllOf(HasSubstr("load_tile<int32_t, 8, 64>"), HasSubstr("TADDS("),
                                       HasSubstr("TMAXS("), HasSubstr("store_tile<int32_t, 8, 64>"),
                                       testing::Not(HasSubstr("SetValue"))));
}

TEST_F(Lowering, NamesArithmeticThatTilesLack) {
  expect_refused(sin(cast<float>(value())), "no tile instruction computes sin_f32");
  expect_refused(popcount(value()), "no tile instruction computes popcount");
  expect_refused(value() / 3, "only by a constant power of two");
  expect_refused(cast<double>(value()), "cannot hold values of type double");
  expect_refused(cast<int>(sqrt(cast<float>(value()))), "makes this cast");
}

TEST_F(Lowering, NamesAccessesThatTilesLack) {
  expect_refused(input(x, y), "must be read through load_if()");
  expect_refused(load_if(inside(), input(2 * x, y), input.type()),
                 "must be dense along its columns");
  expect_refused(load_if(x % 2 == 0, input(x, y), input.type()), "a mask must be a bound");
}

TEST_F(Lowering, RefusesAnUnmaskedStore) {
  output(x, y) = value();
  in_tiles();
  expect_refused("must be written through store_if()");
}

TEST_F(Lowering, RefusesAMissingSchedule) {
  define(value());
  expect_refused("an element at a time");
}

TEST_F(Lowering, RefusesHalidesOwnVectors) {
  define(value());
  output.vectorize(x, 8).rename(y, Var(ascend::kRowLoop));
  expect_refused("tile loops may hold only the stores of one stage");
}

TEST_F(Lowering, RefusesTilesTooLargeForTheChip) {
  define(value() + 1);
  in_tiles(4096);
  expect_refused("the unified buffer of a2a3 has 188416");
}

}  // namespace
