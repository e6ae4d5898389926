// FP4. The codes 0 to 7 are 0, 0.5, 1, 1.5, 2, 3, 4 and 6, and bit 3 is the sign. There is no NaN:
// one is encoded as +0.
#pragma once

#include <bit>

#include "lowering/common/markers.h"
#include "numerics/codecs/minifloat.h"

namespace hq::gen {

constexpr Minifloat kE2m1{4, 1, 0, 7, 0};

// As a function of the magnitude a, the code is the least of 2a, a + 2, a / 2 + 4 and 7, rounded.
// Each line is rounded by its own sum, so that none rounds twice.
inline Expr encode_e2m1(const Expr& value, const Expr& value_is_nan, const Hardware& hardware) {
  if (!hardware.wide_lanes) return encode_minifloat(kE2m1, value, value_is_nan, hardware);
  const Expr size = abs(value);
  const auto line = [&](float slope, float offset) {
    const Expr start = kIntegerBias + offset;
    return reinterpret<int32_t>(slope == 1              ? size + start
                                : hardware.multiply_add ? exact_multiply_add(size, slope, start)
                                                        : size * slope + start);
  };
  const int bias = std::bit_cast<int>(kIntegerBias);
  const Expr count =
      min(min(line(2, 0), line(1, 2)), line(0.5F, 4), select(value_is_nan, bias, bias + 7));
  const Expr sign = (to_bits(value) >> 28) & select(value_is_nan, u32(0), u32(8));
  return reinterpret<uint32_t>(count) | sign;
}

// Spreading the sign puts the other bits at the foot of a wider float's exponent, where the
// subnormals line up. Those of float32 are slow on some CPUs.
inline Expr decode_e2m1(const Expr& code, const Hardware& hardware) {
  if (hardware.wide_lanes) {
    const Expr spread = reinterpret<int32_t>(cast<uint32_t>(code) << 28) >> 6;
    return from_bits(reinterpret<uint32_t>(spread) & u32(0x81C00000)) * 0x1p126F;
  }
  const Expr spread = reinterpret<int16_t>(code << 12) >> 3;
  return decode_f16(reinterpret<uint16_t>(spread) & u16(0x8E00), hardware) * 0x1p14F;
}

}  // namespace hq::gen
