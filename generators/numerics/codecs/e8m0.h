// An exponent alone: the byte stands for 2^(byte - 127), and 255 for NaN.
#pragma once

#include "numerics/bits.h"

namespace hq::gen {

// Of a power of two, or NaN.
inline Expr encode_e8m0(const Expr& value) { return cast<uint8_t>(to_bits(value) >> 23); }

inline Expr decode_e8m0(const Expr& byte) {
  const Expr exponent = cast<uint32_t>(byte) << 23;
  // 2^-127 is subnormal, and it and NaN both have just the top bit of the mantissa.
  return from_bits(select(byte == 0 || byte == 255, exponent | u32(1U << 22), exponent));
}

}  // namespace hq::gen
