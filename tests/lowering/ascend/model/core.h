// The state of the modelled core: its unified buffer, and what each pipe knows of the others.
#pragma once

#include <cstddef>

#include "machine.h"

namespace pto::model {

constexpr int kBlockBytes = 32;

[[noreturn]] void fail(const char* reason);

inline void require(bool holds, const char* reason) {
  if (!holds) fail(reason);
}

int size_of(Type type);
bool is_a5();

// Each instruction starts with this, and then asks for its tiles.
void issue(Pipe pipe);

// Both check the tile's place, and that no earlier instruction may still be using it.
const std::byte* read(const View& tile);
std::byte* write(const View& tile);

}  // namespace pto::model
