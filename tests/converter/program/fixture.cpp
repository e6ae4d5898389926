#include "tests/converter/program/fixture.h"

#include <sys/wait.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <sstream>

#include "bench/harness/patterns.h"
#include "cli/checkpoint/safetensors.h"

namespace cli_test {

namespace fs = std::filesystem;

Stored random_matrix(hq_dtype dtype, uint64_t rows, uint64_t columns) {
  const std::map<hq_dtype, std::string> names = {
      {HQ_F32, "F32"}, {HQ_F16, "F16"}, {HQ_BF16, "BF16"}};
  const std::vector<std::byte> period = harness::make_pattern(harness::Pattern::kValues, dtype);
  const size_t size = rows * columns * hq_dtype_bits(dtype) / 8;
  std::string bytes;
  while (bytes.size() < size) {
    bytes.append(reinterpret_cast<const char*>(period.data()),
                 std::min(period.size(), size - bytes.size()));
  }
  return {names.at(dtype), {rows, columns}, bytes};
}

std::string file_with_header(const std::string& json, const std::string& data) {
  const uint64_t length = json.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof(length)) + json + data;
}

std::string file_with_tensors(const Tensors& tensors, const std::string& metadata) {
  std::ostringstream json;
  std::string data;
  json << R"({"__metadata__":)" << metadata;
  for (const auto& [name, tensor] : tensors) {
    json << R"(,")" << name << R"(":{"dtype":")" << tensor.dtype << R"(","shape":[)";
    for (size_t i = 0; i < tensor.shape.size(); i++) json << (i > 0 ? "," : "") << tensor.shape[i];
    json << R"(],"data_offsets":[)" << data.size() << ',' << data.size() + tensor.bytes.size()
         << "]}";
    data += tensor.bytes;
  }
  return file_with_header(json.str() + "}", data);
}

void ProgramTest::SetUp() {
  std::string name = fs::temp_directory_path() / "halquant-test-XXXXXX";
  ASSERT_NE(mkdtemp(name.data()), nullptr);
  folder_ = name;
  fs::create_directory(path(""));
}

void ProgramTest::TearDown() { fs::remove_all(folder_); }

void ProgramTest::write(const std::string& name, const std::string& bytes) const {
  ASSERT_TRUE(std::ofstream(path(name), std::ios::binary) << bytes << std::flush);
}

std::string ProgramTest::read(const std::string& name) const {
  std::ostringstream bytes;
  bytes << std::ifstream(path(name), std::ios::binary).rdbuf();
  return bytes.str();
}

Tensors ProgramTest::read_tensors(const std::string& name) const {
  const std::string bytes = read(name);
  const auto header = cli::safetensors::read_header(cli::InputFile(path(name)));
  Tensors tensors;
  for (const cli::safetensors::Entry& entry : header.tensors) {
    tensors[entry.name] = {entry.dtype, entry.shape, bytes.substr(entry.offset, entry.bytes)};
  }
  return tensors;
}

std::vector<std::string> ProgramTest::files() const {
  std::vector<std::string> names;
  for (const auto& entry : fs::directory_iterator(path(""))) {
    names.push_back(entry.path().filename());
  }
  std::ranges::sort(names);
  return names;
}

Outcome ProgramTest::run(const std::string& arguments, const std::string& before) const {
  setenv("TEST_FOLDER", path("").c_str(), 1);
  setenv("TEST_PROGRAM", HALQUANT_PROGRAM, 1);
  const std::string command = R"(cd "$TEST_FOLDER" && { )" + before + R"( "$TEST_PROGRAM" )" +
                              arguments + "; } >../out 2>../err";
  // NOLINTNEXTLINE(bugprone-command-processor): the tests run the program as a shell does.
  const int status = std::system(command.c_str());
  return {WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status), read("../out"),
          read("../err")};
}

}  // namespace cli_test
