// `halquant check` and `halquant info`.
#include <halquant/halquant.hpp>

#include "bench/harness/workloads.h"
#include "cli/commands/goldens.h"
#include "tests/converter/program/fixture.h"

namespace cli_test {
namespace {

using testing::ContainsRegex;
using testing::HasSubstr;

using Program = ProgramTest;

TEST_F(Program, CheckPassesEveryOperator) {
  const Outcome outcome = run("check");
  EXPECT_EQ(outcome.exit_code, 0) << outcome.err;
  for (const harness::Operator& op : harness::operators()) {
    EXPECT_THAT(outcome.out, ContainsRegex("\n" + op.name + " +bf16 +8192x7168 [^\n]*% +ok\n"));
  }
}

TEST_F(Program, InfoListsTheTargetsAndTheOneInUse) {
  halquant::Context context;
  for (const std::string& target : halquant::targets()) {
    SCOPED_TRACE(target);
    context.target = target.c_str();
    ASSERT_EQ(hq_target_device_type(context.target, &context.device.type), HQ_OK);
    const char* chosen = nullptr;
    const bool runs = hq_context_target(&context, &chosen) == HQ_OK;
    const Outcome outcome = run("info", "HALQUANT_TARGET=" + target);
    EXPECT_EQ(outcome.exit_code, runs ? 0 : 6);
    EXPECT_THAT(outcome.out, ContainsRegex(target + (runs ? " +available" : " +unavailable: ")));
    EXPECT_EQ(outcome.out.find("In use: " + target) != std::string::npos, runs);
  }
}

TEST_F(Program, PrintsHelpAndVersion) {
  const Outcome help = run("--help");
  EXPECT_EQ(help.exit_code, 0);
  EXPECT_THAT(help.out, HasSubstr("Exit codes"));
  EXPECT_EQ(run("--version").out, std::string("halquant ") + hq_version() + "\n");
}

TEST(Goldens, JudgeEveryOutput) {
  // e8b7be43 is the CRC-32 of "a".
  const cli::Goldens goldens("halquant-digests 1\n# a comment\nop e8b7be43 e8b7be43\n");
  const std::vector right{std::byte{'a'}};
  const std::vector wrong{std::byte{'b'}};
  EXPECT_EQ(goldens.judge("op", {right, right}), "");
  EXPECT_EQ(goldens.judge("op", {right, wrong}), "output 1 differs");
  EXPECT_EQ(goldens.judge("op", {right}), "wrong number of outputs");
  EXPECT_EQ(goldens.judge("other", {right}), "no golden");
  EXPECT_THROW(cli::Goldens("halquant-digests 2\n"), std::invalid_argument);
}

}  // namespace
}  // namespace cli_test
