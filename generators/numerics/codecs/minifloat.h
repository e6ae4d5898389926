// f16, and the two FP8 formats.
#pragma once

#include "numerics/bits.h"
#include "numerics/codecs/bf16.h"
#include "numerics/hardware.h"

namespace hq::gen {

// An IEEE-like format with subnormals.
struct Minifloat {
  int bits;
  int mantissa_bits;
  int min_exponent;
  uint16_t overflow_code;
  uint16_t nan_code;  // Above the overflow code, or 0 if the format has no NaN.
};

constexpr Minifloat kE4m3{8, 3, -6, 0x7E, 0x7F};
constexpr Minifloat kE5m2{8, 2, -14, 0x7B, 0x7F};
constexpr Minifloat kF16{16, 10, -14, 0x7C00, 0x7E00};

// Adding a number whose last place is the format's step makes the adder do the rounding, for
// subnormals too, and leaves the signed count of steps in the sum's low bits. All the rest is done
// in 16 bits, where a vector holds twice as many. For a huge value or a NaN the count is nonsense,
// but the binade alone then passes the overflow code. The result is a uint16.
inline Expr encode_minifloat(const Minifloat& format, const Expr& value, const Expr& value_is_nan,
                             const Hardware& hardware) {
  const int lowest = (127 + format.min_exponent) << 7;
  const Expr high = high_half(value);
  const Expr binade = saturating_sub(high & u16(0x7F80), u16(lowest));
  const Expr addend = binade + u16(lowest + ((23 - format.mantissa_bits) << 7) + 0x40);
  const Expr steps = abs(cast<int16_t>(to_bits(value + decode_bf16(addend, hardware))));
  const Expr first_code = format.bits <= 8 ? binade >> (7 - format.mantissa_bits)
                                           : min(binade, u16(0xFC0)) << (format.mantissa_bits - 7);
  const Expr sign_bit = u16(1 << (format.bits - 1));
  const auto code = [&](const Expr& limit, const Expr& sign_mask) {
    return min(first_code + steps, limit) | ((high >> (16 - format.bits)) & sign_mask);
  };
  const auto if_nan = [&](uint16_t chosen, const Expr& otherwise) {
    return select(value_is_nan, u16(chosen), otherwise);
  };
  // A choice between constants needs no blend, and leaves the loop if a whole block shares it.
  return hardware.maskless
             ? code(if_nan(format.nan_code, u16(format.overflow_code)), if_nan(0, sign_bit))
             : if_nan(format.nan_code, code(u16(format.overflow_code), sign_bit));
}

inline Expr decode_f16(const Expr& bits, const Hardware& hardware) {
  if (hardware.f16) return cast<float>(reinterpret(Halide::Float(16), bits));
  if (hardware.tile_conversions) return convert(TileConversion::kF16ToF32, bits);
  // No float32 subnormal appears on the way: they are slow on some CPUs.
  const Expr shifted = cast<uint32_t>(bits & u16(0x7FFF)) << 13;
  const Expr subnormal = to_bits(from_bits(shifted + u32(113U << 23)) - 0x1p-14F);
  const Expr order = reinterpret<int32_t>(shifted);
  const Expr unsigned_bits = select(order < (1 << 23), subnormal, order < (31 << 23),
                                    shifted + u32(112U << 23), shifted | u32(kInfinityBits));
  return from_bits(unsigned_bits | (cast<uint32_t>(bits & u16(0x8000)) << 16));
}

// The f16 with 2^-8 times the code's value: at that scale the subnormals line up.
inline Expr e4m3_to_scaled_f16(const Expr& code) {
  const Expr extended = reinterpret<uint16_t>(cast<int16_t>(reinterpret<int8_t>(code)));
  const Expr bits = (extended << 7) & u16(0xBFFF);
  return bits | ((bits + u16(0x80)) & u16(0x4000));  // Only the NaN code carries this far.
}

}  // namespace hq::gen
