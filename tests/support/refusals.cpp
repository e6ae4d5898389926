#include "tests/support/refusals.h"

#include <cctype>

#include "tests/support/fixture.h"

namespace support {
namespace {

bool has_word(std::string text, const std::string& word) {
  for (char& letter : text) {
    if (std::isalnum(static_cast<unsigned char>(letter)) == 0 && letter != '_') letter = ' ';
  }
  return (" " + text + " ").find(" " + word + " ") != std::string::npos;
}

}  // namespace

testing::AssertionResult failed_with(hq_status status, hq_status expected,
                                     const std::string& argument) {
  if (status == expected && has_word(hq_last_error(), argument)) return testing::AssertionSuccess();
  return testing::AssertionFailure()
         << "expected status " << expected << " naming `" << argument << "`, got " << status << ": "
         << (status == HQ_OK ? "success" : hq_last_error());
}

void expect_refusal(Trial& trial, hq_status expected, const std::string& argument) {
  // One wrong rule would otherwise be reported for each operand of each operator.
  const testing::TestResult& so_far =
      *testing::UnitTest::GetInstance()->current_test_info()->result();
  if (so_far.total_part_count() >= kFailuresShown) return;

  ASSERT_TRUE(failed_with(trial.run(), expected, argument)) << trial.description();
  EXPECT_TRUE(trial.kernels().empty()) << trial.description();
  EXPECT_TRUE(trial.outputs_untouched()) << trial.description();
  EXPECT_TRUE(trial.inputs_untouched()) << trial.description();
}

}  // namespace support
