#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <string_view>

#include "cli/io/files.h"

namespace fuzz {

inline void require(bool holds, const char* property) {
  if (holds) return;
  std::fprintf(stderr, "Broken: %s\n", property);
  std::abort();
}

// A file in memory that holds `bytes`, and then `zeros` more. Valid until the next call.
inline cli::InputFile file_of(std::string_view bytes, uint64_t zeros = 0) {
  static const int memory = memfd_create("input", 0);
  require(ftruncate(memory, 0) == 0 &&
              pwrite(memory, bytes.data(), bytes.size(), 0) == static_cast<ssize_t>(bytes.size()) &&
              ftruncate(memory, static_cast<off_t>(bytes.size() + zeros)) == 0,
          "the input can be stored");
  return cli::InputFile("/proc/self/fd/" + std::to_string(memory));
}

}  // namespace fuzz
