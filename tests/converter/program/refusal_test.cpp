// Each refusal has its exit code, names its cause, and leaves the folder as it was.
#include "tests/converter/program/fixture.h"

namespace cli_test {
namespace {

const std::string kQuantize = kQuantizeAnything;

class Refusal : public ProgramTest {
 protected:
  void SetUp() override {
    ProgramTest::SetUp();
    write("good", file_with_tensors({{"fc.weight", random_matrix(HQ_BF16, 200, 200)}}));
  }

  void expect_refusal(const std::string& arguments, int exit_code, const std::string& cause,
                      const std::string& before = "") const {
    SCOPED_TRACE(arguments);
    const auto contents = folder_contents();
    const Outcome outcome = run(arguments, before);
    EXPECT_EQ(outcome.exit_code, exit_code);
    EXPECT_THAT(outcome.err, testing::HasSubstr(cause));
    EXPECT_TRUE(folder_contents() == contents) << testing::PrintToString(files());
  }

 private:
  std::map<std::string, std::string> folder_contents() const {
    std::map<std::string, std::string> contents;
    for (const std::string& name : files()) contents[name] = read(name);
    return contents;
  }
};

TEST_F(Refusal, WrongCommandLine) {
  expect_refusal("", 2, "subcommand");
  expect_refusal("quantise", 2, "quantise");
  expect_refusal("quantize good", 2, "output is required");
  expect_refusal("quantize good ''", 2, "empty");
  expect_refusal("quantize good out --fast", 2, "--fast");
}

TEST_F(Refusal, BadInput) {
  write("cut", read("good").substr(0, 1000));
  expect_refusal("quantize cut out", 3, "cut: is truncated");
  expect_refusal("quantize absent out", 3, "absent: cannot open: No such file");
  expect_refusal("quantize .. out", 3, "holds neither model.safetensors nor");
  expect_refusal("quantize /dev/stdin out", 3, "not a regular file", "echo |");
}

TEST_F(Refusal, AlreadyQuantized) {
  ASSERT_EQ(quantize("good fp8").exit_code, 0);
  expect_refusal(kQuantize + "fp8 out", 4, "fp8: is already quantized");
}

TEST_F(Refusal, NothingToConvert) {
  write("in", file_with_tensors({{"lm_head.weight", random_matrix(HQ_F32, 4, 4)}}));
  expect_refusal(kQuantize + "in out", 4, "nothing to convert");
}

TEST_F(Refusal, NanOrInfinityInAWeight) {
  const std::pair<hq_dtype, std::string> cases[] = {{HQ_BF16, "\xC1\x7F"},
                                                    {HQ_F16, std::string("\0\xFC", 2)},
                                                    {HQ_F32, std::string("\0\0\x80\x7F", 4)}};
  write("old", "an earlier result");
  for (const auto& [dtype, element] : cases) {
    Stored weight = random_matrix(dtype, 33000, 5);  // the fault is in the second band
    weight.bytes.replace((32900 * 5 + 3) * element.size(), element.size(), element);
    for (const std::string name : {"fc.weight", "lm_head.weight"}) {
      write("in", file_with_tensors({{"a.weight", random_matrix(dtype, 2, 2)}, {name, weight}}));
      expect_refusal(kQuantize + "in old --overwrite", 4,
                     name + "\" holds a NaN or an infinity at [32900, 3]");
    }
  }
}

TEST_F(Refusal, OutputIsTheInput) {
  std::filesystem::create_symlink("good", path("soft"));
  std::filesystem::create_hard_link(path("good"), path("hard"));
  for (const char* name : {"good", "./good", "soft", "hard"}) {
    expect_refusal(kQuantize + "--overwrite good " + name, 5, "is the input");
  }
}

TEST_F(Refusal, OutputExists) {
  write("out", "an earlier result");
  expect_refusal(kQuantize + "good out", 5, "out: already exists; --overwrite");
  EXPECT_EQ(quantize("good out --overwrite").exit_code, 0);
  EXPECT_EQ(read_tensors("out").size(), 2);
}

TEST_F(Refusal, OutputCannotBeWritten) {
  expect_refusal(kQuantize + "good absent/out", 5, "No such file or directory");
  expect_refusal(kQuantize + "good . --overwrite", 5, "is a folder");
  expect_refusal(kQuantize + "good out", 5, "out: cannot write: File too large", "ulimit -f 8;");
}

TEST_F(Refusal, UnknownTarget) {
  for (const char* arguments : {"quantize good out", "info", "check"}) {
    expect_refusal(arguments, 6, "abacus", "HALQUANT_TARGET=abacus");
  }
}

}  // namespace
}  // namespace cli_test
