// Huawei's HiFloat8, whose precision tapers away from 1.
#pragma once

#include "numerics/bits.h"

namespace hq::gen {

// All of a float that HiFloat8 sees, since its ties go away from zero. A vector holds more bytes
// than anything else.
struct TopBytes {
  explicit TopBytes(const Expr& value)
      : coarse(cast<uint8_t>(high_half(value) >> 8)), fine(cast<uint8_t>(high_half(value) >> 3)) {}

  // Half the biased exponent.
  Expr size() const { return magnitude(coarse); }

  // One more, if half a binade more would carry out of `fine`. A quiet NaN wraps to its own code.
  Expr raised() const { return select(fine > 0xF7, size() + 1, size()); }

  Expr coarse;  // The sign, and seven bits of the exponent.
  Expr fine;    // The last four bits of the exponent, and the first four of the mantissa.
};

// HiFloat8 has three mantissa bits near 1, two from the fourth binade on either side, and one from
// the eighth. Halving the distance from 1.5 beyond each of those knees makes all steps equally
// long, so that one addition rounds.
inline Expr encode_hif8(const Expr& value, bool may_be_quiet_nan) {
  const TopBytes top(value);
  const auto under = [](const Expr& size, int exponent) { return size < (127 + exponent) / 2; };
  const Expr place = top.fine + 8;  // In sixteenths of a binade from 1.5, modulo 256.
  const Expr below = select(under(top.raised(), 1), u8(0xFF), u8(0));
  Expr distance = min(place ^ below, 247);
  for (const int knee : {56, 88}) {
    distance = min(distance, rounding_halving_add(distance, u8(knee - 1)));
  }
  const Expr rank = rounding_halving_add(distance, u8(8)) + below;
  const Expr precision = rank & 0x30;
  // Below, the exponent gets its sign, and the mantissa counts against the distance.
  const Expr flipped = min(rank | 7, max(0x1B - (precision >> 2), 0x11));
  const Expr normal = (rank + max(precision, 8)) ^ (flipped & below);
  const Expr power_of_two = max((place >> 4) & 7, 1);
  const Expr code =
      select(!under(top.size(), 15), u8(0x6E), under(top.raised(), -15), power_of_two, normal);
  const Expr zero_or_nan = may_be_quiet_nan ? reinterpret<uint8_t>(min(top.raised(), 0)) : u8(0);
  return select(under(top.raised(), -23), zero_or_nan, code | (top.coarse & 0x80));
}

// `rank` numbers the values outwards from 1. With n = |exponent| and three mantissa bits m, `steps`
// is 8n + m.
inline Expr hif8_to_bf16(const Expr& code) {
  const Expr low = cast<int16_t>(code & u8(0x7F));
  const Expr rank =
      select(low < 32, (low & 7) | ((low >> 1) & 8), ((low >> 1) & 0x30) | (low & 15));
  const Expr below_one = select(low < 32, low >= 24, (low & 16) != 0);
  const Expr steps = max(rank, (rank - 16) << 1, (rank - 32) << 2);
  const Expr centred = select(below_one, (steps ^ cast<int16_t>(~7)) + 8, steps) << 4;
  const Expr finite = select(low < 8, (low - 23) << 7, centred) + (127 << 7);
  const Expr sign = cast<uint16_t>(code & u8(0x80)) << 8;
  return select(code == 0, u16(0), code == 0x80, u16(0x7FC0), low == 0x6F, u16(0x7F80) | sign,
                reinterpret<uint16_t>(finite) | sign);
}

}  // namespace hq::gen
