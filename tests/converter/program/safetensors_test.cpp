#include "cli/checkpoint/safetensors.h"

#include <csignal>

#include "cli/io/interrupt.h"
#include "tests/converter/program/fixture.h"

namespace cli_test {
namespace {

using cli::IfExists;
using cli::safetensors::Entry;
using cli::safetensors::Header;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::ThrowsMessage;

class Safetensors : public ProgramTest {
 protected:
  Header parse(const std::string& bytes) const {
    write("in", bytes);
    return cli::safetensors::read_header(cli::InputFile(path("in")));
  }
};

// A file of `data_bytes` whose only tensor, "a", has these fields.
std::string one_tensor(const std::string& dtype, const std::string& shape,
                       const std::string& offsets, size_t data_bytes) {
  return file_with_header(
      R"({"a":{"dtype":)" + dtype + R"(,"shape":)" + shape + R"(,"data_offsets":)" + offsets + "}}",
      std::string(data_bytes, 'x'));
}

std::string two_tensors(const std::string& second_name, const std::string& second_offsets) {
  return file_with_header(R"({"a":{"dtype":"U8","shape":[2],"data_offsets":[0,2]},")" +
                              second_name + R"(":{"dtype":"U8","shape":[2],"data_offsets":)" +
                              second_offsets + "}}",
                          "xxxxx");
}

TEST_F(Safetensors, ReadsTensorsInTheOrderOfTheirBytes) {
  const std::string json = R"({"z":{"dtype":"F32","shape":[],"data_offsets":[2,6],"note":1},
      "__metadata__":{"format":"pt"},
      "\u00e9":{"dtype":"BF16","shape":[3,0],"data_offsets":[2,2]},
      "y":{"dtype":"F4","shape":[2,2],"data_offsets":[0,2]}}   )";
  const uint64_t start = 8 + json.size();
  const Header expected{{{{"format", "pt"}}},
                        {{"y", "F4", {2, 2}, start, 2},
                         {"é", "BF16", {3, 0}, start + 2, 0},
                         {"z", "F32", {}, start + 2, 4}}};
  EXPECT_EQ(parse(file_with_header(json, "123456")), expected);
}

TEST_F(Safetensors, NamesTheFileAndTheFault) {
  const std::string good = one_tensor(R"("U8")", "[4]", "[0,4]", 4);
  std::string long_shape = "[1";
  for (int i = 0; i < 100'000; i++) long_shape += ",1";
  const std::pair<std::string, std::string> cases[] = {
      {"", "has 0 bytes"},
      {"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "Git LFS pointer"},
      {"PK\3\4 and the rest of an archive", "zip archive"},
      {"GGUF and the rest of a model", "GGUF"},
      {"<!DOCTYPE html><title>404</title>", "not a safetensors file"},
      {file_with_header("[]"), "not a safetensors file"},
      {std::string(8, '\xFF') + "{}", "the limit is 100000000"},
      {good.substr(0, 20), "ends inside its header"},
      {good.substr(0, good.size() - 3), R"(truncated: tensor "a" ends 3 bytes past)"},
      {good + "xx", "2 bytes after its last tensor"},
      {file_with_header(R"({"a":)"), "not valid JSON"},
      {file_with_header("{\"\xFF\":1}"), "not valid JSON"},
      {file_with_header(R"({"a":)" + std::string(100'000, '[')), "nested more than"},
      {one_tensor(R"("U8")", long_shape + "]", "[0,1]", 1), R"("a" more than 100000 values)"},
      {file_with_header(std::string("{}\0x", 4)), "zero byte"},
      {file_with_header(R"({"a":[1]})"), R"(has no "dtype")"},
      {file_with_header(R"({"__metadata__":{"step":1}})"), "strings to strings"},
      {one_tensor("8", "[4]", "[0,4]", 4), R"(has no "dtype")"},
      {one_tensor(R"("Q4")", "[4]", "[0,4]", 4), R"(unknown dtype "Q4")"},
      {one_tensor(R"("U8")", "[-4]", "[0,4]", 4), R"(needs "shape")"},
      {one_tensor(R"("U8")", "[4.5]", "[0,4]", 4), R"(needs "shape")"},
      {one_tensor(R"("U8")", "[4294967296,4294967296]", "[0,0]", 0), "overflows"},
      {one_tensor(R"("F4")", "[3]", "[0,1]", 1), "whole number of bytes"},
      {one_tensor(R"("F32")", "[4]", "[0,4]", 4), "has 4 bytes, but its dtype and shape need 16"},
      {one_tensor(R"("U8")", "[4]", "[4,0]", 4), "a start and an end"},
      {one_tensor(R"("U8")", "[4]", "[4]", 4), "a start and an end"},
      {two_tensors("a", "[2,4]"), R"(names "a" twice)"},
      {two_tensors("b", "[1,3]"), R"("b" overlaps)"},
      {two_tensors("b", "[3,5]"), "belong to no tensor"},
  };
  for (const auto& [bytes, cause] : cases) {
    const auto message = testing::AllOf(testing::StartsWith(path("in")), HasSubstr(cause));
    EXPECT_THAT([&] { parse(bytes); }, ThrowsMessage<cli::Failure>(message));
  }
}

TEST_F(Safetensors, WritesAlignedTensorsThatReadBack) {
  cli::OutputFile file(path("out"), IfExists::kFail);
  Header placed{{{{"key", "\"value\"\n"}}},
                {{"a", "U8", {3}}, {"b", "F16", {1}}, {"c", "I64", {}}}};
  const std::string start = cli::safetensors::lay_out(placed);
  file.write(0, std::as_bytes(std::span(start)));
  for (const Entry& entry : placed.tensors) {
    file.write(entry.offset, std::vector<std::byte>(entry.bytes));
    EXPECT_EQ(entry.offset % (entry.shape.empty() ? entry.bytes : entry.bytes / entry.shape[0]), 0);
  }
  file.commit();
  EXPECT_EQ(cli::safetensors::read_header(cli::InputFile(path("out"))), placed);
}

using OutputFile = ProgramTest;

TEST_F(OutputFile, SparesAFileThatAppearsMeanwhile) {
  {
    cli::OutputFile file(path("out"), IfExists::kFail);
    write("out", "theirs");
    EXPECT_THAT([&] { file.commit(); }, ThrowsMessage<cli::Failure>(HasSubstr("already exists")));
  }
  EXPECT_EQ(read("out"), "theirs");
  EXPECT_THAT(files(), ElementsAre("out"));
}

[[noreturn]] void commit_after_signal(const std::filesystem::path& path) {
  try {
    cli::defer_signals();
    cli::OutputFile file(path, IfExists::kFail);
    std::raise(SIGTERM);
    file.commit();
  } catch (const cli::Interrupted& interrupted) {
    std::_Exit(interrupted.signal);
  }
  std::_Exit(0);
}

using OutputFileDeathTest = ProgramTest;

TEST_F(OutputFileDeathTest, LeavesNothingAfterASignal) {
  EXPECT_EXIT(commit_after_signal(path("out")), testing::ExitedWithCode(SIGTERM), "");
  EXPECT_THAT(files(), IsEmpty());
}

}  // namespace
}  // namespace cli_test
