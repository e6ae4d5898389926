// The ways in which one thread can copy. Which is fastest depends on the machine and on the size.
#pragma once

#include <cstddef>
#include <span>

namespace harness {

using Copy = void (*)(std::byte* to, const std::byte* from, size_t bytes);

// The first is memcpy.
std::span<const Copy> cpu_copies();

}  // namespace harness
