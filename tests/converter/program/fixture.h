// A scratch folder, checkpoints made in it, and runs of the halquant program.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <halquant/halquant.h>

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

namespace cli_test {

struct Stored {
  std::string dtype;
  std::vector<uint64_t> shape;
  std::string bytes;

  bool operator==(const Stored&) const = default;
};

using Tensors = std::map<std::string, Stored>;

// Close to a standard normal.
Stored random_matrix(hq_dtype dtype, uint64_t rows, uint64_t columns);

// The bytes of a safetensors file, made without the program's writer.
std::string file_with_header(const std::string& json, const std::string& data = "");
std::string file_with_tensors(const Tensors& tensors, const std::string& metadata = "null");

inline constexpr const char* kQuantizeAnything = "quantize --family generic --convert-ragged ";

struct Outcome {
  int exit_code;  // 128 plus the signal, if one ended the program
  std::string out;
  std::string err;
};

class ProgramTest : public testing::Test {
 protected:
  void SetUp() override;
  void TearDown() override;

  std::filesystem::path path(const std::string& name) const { return folder_ / "work" / name; }
  void write(const std::string& name, const std::string& bytes) const;
  std::string read(const std::string& name) const;
  Tensors read_tensors(const std::string& name) const;
  std::vector<std::string> files() const;

  // Runs `before halquant arguments` in a shell, in the scratch folder.
  Outcome run(const std::string& arguments, const std::string& before = "") const;

  // The same for `halquant quantize`, on matrices of any name and shape.
  Outcome quantize(const std::string& arguments, const std::string& before = "") const {
    return run(kQuantizeAnything + arguments, before);
  }

 private:
  std::filesystem::path folder_;
};

}  // namespace cli_test
