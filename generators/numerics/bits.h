// Floats as bit patterns.
#pragma once

#include <Halide.h>

#include <cstdint>

namespace hq::gen {

using Halide::cast;
using Halide::Expr;
using Halide::reinterpret;

constexpr uint32_t kInfinityBits = 0x7F800000;
constexpr uint32_t kNanBits = 0x7FC00000;

inline Expr u32(uint32_t value) { return Expr(value); }
inline Expr u16(uint16_t value) { return Expr(value); }
inline Expr u8(uint8_t value) { return Expr(value); }
inline Expr to_bits(const Expr& value) { return Halide::reinterpret<uint32_t>(value); }
inline Expr from_bits(const Expr& bits) { return Halide::reinterpret<float>(bits); }

inline Expr negated(const Expr& value) { return from_bits(to_bits(value) ^ u32(1U << 31)); }

inline Expr high_half(const Expr& value) { return cast<uint16_t>(to_bits(value) >> 16); }

// Floats near this are whole numbers apart, so a sum with it is rounded, and ends in that number.
constexpr float kIntegerBias = 0x1.8p23F;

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

inline Expr is_finite_float(const Expr& value) {
  return magnitude(to_bits(value)) < static_cast<int>(kInfinityBits);
}

}  // namespace hq::gen
