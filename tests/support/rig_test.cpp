// The rig must notice each kind of fault, shown here on stand-ins for a copying kernel.
#include <cstring>
#include <halquant/halquant.hpp>

#include "tests/support/fixture.h"
#include "tests/support/patterns.h"

namespace {

using namespace support;

constexpr int64_t kColumns = 8;
constexpr int64_t kStride = 10;
constexpr int64_t kSpan = kStride + kColumns;

using Damage = std::function<void(volatile uint8_t* from, volatile uint8_t* to)>;

Trial damaged_copy(const Damage& damage, Edge edge = Edge::kEnd) {
  const Array values = Array::filled(HQ_INT8, {2, kColumns}, 3);
  const auto call = [damage](const hq_context*, const Tensors& tensor) {
    auto* from = static_cast<uint8_t*>(tensor("from")->data);
    auto* to = static_cast<uint8_t*>(tensor("to")->data);
    for (const int64_t row : {0, 1})
      std::memcpy(to + row * kStride, from + row * kStride, kColumns);
    damage(from, to);
    return HQ_OK;
  };
  const Case copy{"copy", call, {{"from", Role::kInput, values}, {"to", Role::kOutput, values}}};
  return {halquant::Context(), copy.with_row_gap(kStride - kColumns), edge};
}

testing::AssertionResult reports(const Damage& damage, Edge edge, const std::string& expected) {
  Trial trial = damaged_copy(damage, edge);
  trial.run();
  if (trial.faults().find(expected) != std::string::npos) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "the report was: " << trial.faults();
}

TEST(Rig, PassesARightKernelOnlyOnceItHasRun) {
  Trial trial = damaged_copy([](auto*, auto*) {});
  EXPECT_TRUE(trial.outputs_untouched());
  EXPECT_NE(trial.faults(), "");
  trial.run();
  EXPECT_EQ(trial.faults(), "");
  EXPECT_TRUE(trial.inputs_untouched());
  EXPECT_FALSE(trial.outputs_untouched());
}

TEST(Rig, ShowsAWrongElement) {
  EXPECT_TRUE(reports([](auto*, auto* to) { to[kStride + 2] = 4; }, Edge::kEnd,
                      "[1, 2] is 0x4 (4), expected 0x3 (3)"));
}

TEST(Rig, ShowsAWriteBesideTheElements) {
  for (const auto& [edge, offset] :
       {std::pair{Edge::kEnd, kColumns}, {Edge::kEnd, -1}, {Edge::kStart, kSpan}}) {
    EXPECT_TRUE(reports([at = offset](auto*, auto* to) { to[at] = 0; }, edge,
                        "byte " + std::to_string(offset) + " from"));
  }
}

TEST(Rig, NoticesAWriteToAnInput) {
  Trial trial = damaged_copy([](auto* from, auto*) { from[0] = 0; });
  trial.run();
  EXPECT_FALSE(trial.inputs_untouched());
}

TEST(Rig, TellsAnUpdatedOutputFromAnUntouchedOne) {
  Case increment{"increment",
                 [](const hq_context*, const Tensors& tensor) {
                   ++*static_cast<uint8_t*>(tensor("sum")->data);
                   return HQ_OK;
                 },
                 {{"sum", Role::kOutput, Array::filled(HQ_INT8, {1}, 4)}}};
  increment.operand("sum").before = Array::filled(HQ_INT8, {1}, 3);
  Trial trial(halquant::Context(), increment);
  EXPECT_TRUE(trial.outputs_untouched());
  trial.run();
  EXPECT_EQ(trial.faults(), "");
  EXPECT_FALSE(trial.outputs_untouched());
  trial.run();
  EXPECT_NE(trial.faults(), "");
  trial.load(increment);
  EXPECT_TRUE(trial.outputs_untouched());
}

// Copies these elements of four, of which the first and the third are in use.
std::string faults_of_copying(const std::vector<int>& elements) {
  const Array values = Array::filled(HQ_INT8, {4}, 3);
  Case copy{"copy",
            [&](const hq_context*, const Tensors& tensor) {
              const auto* from = static_cast<volatile uint8_t*>(tensor("from")->data);
              for (const int i : elements)
                static_cast<uint8_t*>(tensor("to")->data)[i] = from[i] & 3;
              return HQ_OK;
            },
            {{"from", Role::kInput, values}, {"to", Role::kOutput, values}}};
  for (Operand& operand : copy.operands) operand.in_use = Array::of_bits(HQ_INT8, {1, 0, 1, 0});
  Trial trial(halquant::Context(), copy);
  trial.run();
  return trial.faults();
}

TEST(Rig, ShowsAWriteToAnElementThatIsNotInUse) {
  EXPECT_EQ(faults_of_copying({0, 2}), "");
  EXPECT_NE(faults_of_copying({0}), "");
  EXPECT_NE(faults_of_copying({0, 1, 2}), "");
}

TEST(Rig, DiesOnAReadPastTheLastElementInUse) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_DEATH(faults_of_copying({3}), "copy");
}

TEST(Rig, DiesOnAReadPastEitherEnd) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_DEATH(damaged_copy([](auto* from, auto* to) { to[0] = from[kSpan]; }).run(), "copy");
  EXPECT_DEATH(damaged_copy([](auto* from, auto* to) { to[0] = from[-1]; }, Edge::kStart).run(),
               "copy");
}

}  // namespace
