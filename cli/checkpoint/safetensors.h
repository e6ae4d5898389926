// The header of a safetensors file: 8 bytes of length, then JSON. The tensors' bytes follow it.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "cli/io/files.h"

namespace cli::safetensors {

// The limit of the format's reference reader.
inline constexpr uint64_t kMaxHeaderBytes = 100'000'000;
// For one tensor, or the metadata. A parsed value takes many times the memory of its text.
inline constexpr uint64_t kMaxValuesPerMember = 100'000;

struct Entry {
  std::string name;
  std::string dtype;  // as the format spells it: "BF16", "F8_E4M3"
  std::vector<uint64_t> shape;
  uint64_t offset = 0;  // from the start of the file
  uint64_t bytes = 0;

  bool operator==(const Entry&) const = default;
};

struct Header {
  std::optional<std::map<std::string, std::string>> metadata;
  std::vector<Entry> tensors;  // in the order of their bytes

  bool operator==(const Header&) const = default;
};

// Checks all that can be checked without reading the tensors. A bad file throws a Failure.
Header read_header(const InputFile& file);

// Sets each tensor's `offset` and `bytes`, aligned to its elements, and sorts the tensors by place.
// Gives the bytes that come before the first one.
std::string lay_out(Header& header);

// The size of a tensor of this dtype and shape.
uint64_t bytes_needed(const Entry& entry);

}  // namespace cli::safetensors
