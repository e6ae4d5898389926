// Whole numbers. They saturate, and NaN is encoded as zero.
#pragma once

#include <bit>
#include <stdexcept>

#include "lowering/common/markers.h"
#include "numerics/bits.h"
#include "numerics/hardware.h"

namespace hq::gen {

inline Expr encode_int8(const Expr& value, const Expr& value_is_nan, const Hardware& hardware) {
  if (hardware.int8) return convert(Conversion::kF32ToInt8, value);
  if (hardware.tile_conversions) {
    const Expr whole = convert(TileConversion::kF32ToInt16, value);
    return select(value_is_nan, u8(0), cast<uint8_t>(max(min(whole, 127), -128)));
  }
  if (!hardware.slow_selects) {
    return select(value_is_nan, u8(0),
                  cast<uint8_t>(to_bits(max(min(value, 127.F), -128.F) + kIntegerBias)));
  }
  // These selects are x86's maximum and minimum. Only NaN is not below the next number that ends in
  // a zero byte.
  constexpr float kLow = kIntegerBias - 128;
  constexpr float kHigh = kIntegerBias + 127;
  constexpr float kNextZero = kIntegerBias + 256;
  const Expr biased = value + kIntegerBias;
  const Expr raised = select(biased < kLow, kLow, biased);
  const Expr clamped = select(kHigh < raised, kHigh, raised);
  return cast<uint8_t>(to_bits(select(clamped < kNextZero, clamped, kNextZero)));
}

// A 4-bit code is the number plus 8.
inline Expr encode_int4(const Expr& value, const Expr& value_is_nan, const Hardware& hardware) {
  const int zero = std::bit_cast<int>(kIntegerBias) + 8;
  const Expr rounded = reinterpret<int32_t>(value + (kIntegerBias + 8));
  const Expr code =
      min(max(rounded, select(value_is_nan, zero, zero - 8)), select(value_is_nan, zero, zero + 7));
  return hardware.wide_lanes ? code : cast<uint16_t>(code);
}

inline Expr encode_integer(int bits, const Expr& value, const Expr& value_is_nan,
                           const Hardware& hardware) {
  if (bits == 4) return encode_int4(value, value_is_nan, hardware);
  if (bits == 8) return encode_int8(value, value_is_nan, hardware);
  throw std::logic_error("nothing is encoded as so wide an integer");
}

inline Expr decode_integer(int bits, const Expr& code) {
  // A GPU converts integers at a quarter of the rate at which it subtracts.
  if (bits == 4) return from_bits(cast<uint32_t>(code) | to_bits(0x1p23F)) - (0x1p23F + 8);
  return cast<float>(reinterpret(Halide::Int(bits), code));
}

}  // namespace hq::gen
