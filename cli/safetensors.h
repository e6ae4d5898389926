// The header of a safetensors file: 8 bytes of length, then JSON. The tensors' bytes follow it.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "cli/files.h"

namespace cli::safetensors {

// The limit of the format's reference reader.
inline constexpr uint64_t kMaxHeaderBytes = 100'000'000;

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

// Places the tensors, each aligned to its elements, and writes the header. The `offset` and `bytes`
// that come in are ignored; the result says where the caller has to write each tensor.
Header write_header(OutputFile& file, Header header);

}  // namespace cli::safetensors
