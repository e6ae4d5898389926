// The state of the modelled core: its unified buffer, and what each pipe knows of the others.
#pragma once

#include <bit>
#include <cmath>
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

template <typename T>
const T* in(const View& tile) {
  return reinterpret_cast<const T*>(read(tile));
}

template <typename T>
T* out(const View& tile) {
  return reinterpret_cast<T*>(write(tile));
}

// Starts an instruction that works lane by lane, and returns how many there are.
template <typename... Others>
int start_lanes(const View& first, const Others&... others) {
  issue(Pipe::kVector);
  require(first.rows == 1 && ((others.rows == 1 && others.columns == first.columns) && ...),
          "the tiles of an instruction are not rows of one length");
  return first.columns;
}

// Calls `function` with an unsigned integer as wide as the tile's lanes.
template <typename Function>
void with_bits(const View& tile, Function function) {
  require(size_of(tile.type) > 1, "no such instruction for bytes");
  size_of(tile.type) == 4 ? function(uint32_t{}) : function(uint16_t{});
}

void spoil(const View& scratch, int least_bytes);

// The payload of a NaN is not documented, so it is the one that is most likely to do harm.
inline float as_result(float value) {
  return std::isnan(value) ? std::bit_cast<float>(0x7FFFFFFF) : value;
}

}  // namespace pto::model
