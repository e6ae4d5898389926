// What can be told from a kernel's PTX without running it.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace ptx {

class Listing {
 public:
  explicit Listing(const std::string& text);

  int entry_count() const;
  bool has_128_bit_global_access() const;
  bool has_hardware_fp8_conversion() const;
  bool has_hardware_encoder(const std::string& format) const;

  // Float instructions that approximate or flush subnormals, and roots not rounded to nearest.
  std::vector<std::string> inexact_instructions() const;

  // Fused multiply-adds on floats, and multiplications that ptxas may fuse with an addition. Those
  // that the generator marks are exempt: the tests of division and of SiLU prove their results.
  std::vector<std::string> contractions() const;

  // Whether exact divisions stand beside the shortcut that should spare them, with no branch
  // between.
  bool divides_both_ways() const { return divides_both_ways_; }

 private:
  bool divides_both_ways_ = false;
  std::vector<std::string> words_;  // outside comments, such as "ld.global.v4.b32" and ".entry"
};

// Whether every path waits for the kernel before this one, ahead of any access.
bool always_waits_first(const std::string& text);

// On PATH, or where the CUDA toolkit usually is.
std::optional<std::filesystem::path> find_ptxas();

// For the architecture that the file names. ptxas reports its errors on stderr.
bool assembles(const std::filesystem::path& ptxas, const std::filesystem::path& file);

std::string read_text(const std::filesystem::path& file);

}  // namespace ptx
