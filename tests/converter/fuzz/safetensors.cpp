// The reader either fails with a Failure, or gives tensors that tile the file and can be written.
#include "cli/checkpoint/safetensors.h"

#include <algorithm>
#include <optional>

#include "tests/converter/fuzz/support.h"

namespace {

using cli::safetensors::Entry;
using cli::safetensors::Header;
using fuzz::require;

std::optional<Header> try_to_read(const cli::InputFile& file) {
  try {
    return cli::safetensors::read_header(file);
  } catch (const cli::Failure& failure) {
    require(failure.code() == cli::ExitCode::kBadInput, "a refusal has the exit code of bad input");
    return std::nullopt;
  }
}

void check(const cli::InputFile& file) {
  std::optional<Header> header = try_to_read(file);
  if (!header || header->tensors.empty()) return;
  const uint64_t start = header->tensors.front().offset;
  uint64_t end = start;
  for (const Entry& tensor : header->tensors) {
    require(tensor.offset == end, "each tensor starts where the last one ends");
    require(tensor.bytes == cli::safetensors::bytes_needed(tensor), "the bytes fit the shape");
    require(tensor.bytes <= file.size() - end, "no tensor passes the end");
    end += tensor.bytes;
  }
  require(start > sizeof(uint64_t) && end == file.size(), "the tensors fill the rest of the file");

  const std::string written = cli::safetensors::lay_out(*header);
  const Header again = cli::safetensors::read_header(fuzz::file_of(written, end - start));
  require(again.metadata == header->metadata &&
              std::ranges::is_permutation(again.tensors, header->tensors),
          "a header that was written reads back");
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string input(reinterpret_cast<const char*>(data), size);
  check(fuzz::file_of(input));

  // As a header with the right length before it too, which few mutations would keep.
  constexpr uint64_t kDataBytesOfSeeds = 16;
  const uint64_t length = size;
  const std::string prefix(reinterpret_cast<const char*>(&length), sizeof(length));
  check(fuzz::file_of(prefix + input, kDataBytesOfSeeds));
  return 0;
}
