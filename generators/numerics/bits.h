// Floats as bit patterns.
#pragma once

#include <Halide.h>

#include <cstdint>

namespace hq::gen {

using Halide::Expr;

constexpr uint32_t kInfinityBits = 0x7F800000;
constexpr uint32_t kNanBits = 0x7FC00000;

inline Expr u32(uint32_t value) { return Expr(value); }
inline Expr to_bits(const Expr& value) { return Halide::reinterpret<uint32_t>(value); }
inline Expr from_bits(const Expr& bits) { return Halide::reinterpret<float>(bits); }

inline Expr plain_nan(const Expr& value) {
  return from_bits(select(is_nan(value), u32(kNanBits), to_bits(value)));
}

// The bits of a float of any width without the sign. They order as the absolute values do, with
// NaN above infinity, so their maximum keeps a NaN where a float maximum may drop it. The result is
// signed, because SSE2 has no unsigned 16-bit maximum.
inline Expr magnitude(const Expr& bits) {
  const Halide::Type type = Halide::Int(bits.type().bits());
  return Halide::reinterpret(type, bits) & type.max();
}

}  // namespace hq::gen
