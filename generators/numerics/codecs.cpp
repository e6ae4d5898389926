#include "numerics/codecs.h"

#include <stdexcept>

#include "lowering/common/markers.h"

namespace hq::gen {
namespace {

using Halide::cast;
using Halide::reinterpret;

Expr u16(uint16_t value) { return Expr(value); }
Expr u8(uint8_t value) { return Expr(value); }

Expr high_half(const Expr& value) { return cast<uint16_t>(to_bits(value) >> 16); }

// An IEEE-like format with subnormals.
struct Minifloat {
  int bits;
  int mantissa_bits;
  int min_exponent;
  uint16_t overflow_code;
  uint16_t nan_code;  // Above the overflow code.
};

constexpr Minifloat kE4m3{8, 3, -6, 0x7E, 0x7F};
constexpr Minifloat kE5m2{8, 2, -14, 0x7B, 0x7F};
constexpr Minifloat kF16{16, 10, -14, 0x7C00, 0x7E00};

// Adding a number whose last place is the format's step makes the adder do the rounding, for
// subnormals too, and leaves the signed count of steps in the sum's low bits. All the rest is done
// in 16 bits, where a vector holds twice as many. For a huge value or a NaN the count is nonsense,
// but the binade alone then passes the overflow code.
Expr encode_minifloat(const Minifloat& format, const Expr& value, const Expr& value_is_nan,
                      const Hardware& hardware) {
  const int lowest = (127 + format.min_exponent) << 7;
  const Expr high = high_half(value);
  const Expr binade = saturating_sub(high & u16(0x7F80), u16(lowest));
  const Expr addend = binade + u16(lowest + ((23 - format.mantissa_bits) << 7) + 0x40);
  const Expr steps = abs(cast<int16_t>(to_bits(value + from_bits(cast<uint32_t>(addend) << 16))));
  const Expr first_code = format.bits == 8 ? binade >> (7 - format.mantissa_bits)
                                           : min(binade, u16(0xFC0)) << (format.mantissa_bits - 7);
  const Expr sign_bit = u16(1 << (format.bits - 1));
  const auto code = [&](const Expr& limit, const Expr& sign_mask) {
    return min(first_code + steps, limit) | ((high >> (16 - format.bits)) & sign_mask);
  };
  const auto if_nan = [&](uint16_t chosen, const Expr& otherwise) {
    return select(value_is_nan, u16(chosen), otherwise);
  };
  // A choice between constants needs no blend, and leaves the loop if a whole block shares it.
  return cast(Halide::UInt(format.bits),
              hardware.maskless
                  ? code(if_nan(format.nan_code, u16(format.overflow_code)), if_nan(0, sign_bit))
                  : if_nan(format.nan_code, code(u16(format.overflow_code), sign_bit)));
}

// The high half goes up if the low one is above 0x8000, or is just that and the high one is odd.
Expr encode_bf16(const Expr& value) {
  const Expr high = high_half(value);
  const Expr low = cast<uint16_t>(to_bits(value));
  return select((low | (high & u16(1))) > u16(0x8000), high + u16(1), high);
}

// Floats near 1.5 * 2^23 are whole numbers apart.
constexpr float kIntegerBias = 0x1.8p23F;

Expr encode_int8(const Expr& value) {
  return cast<uint8_t>(to_bits(max(min(value, 127.F), -128.F) + kIntegerBias));
}

// The same from a clamped `biased` value. Only NaN is not below the next number that ends in a zero
// byte, and this select is x86's minimum.
Expr int8_or_zero(const Expr& biased) {
  constexpr float kNextZero = kIntegerBias + 256;
  return cast<uint8_t>(to_bits(select(biased < kNextZero, biased, kNextZero)));
}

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
Expr encode_hif8(const Expr& value, bool may_be_quiet_nan) {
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
Expr hif8_to_bf16(const Expr& code) {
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

// The f16 with 2^-8 times the code's value: at that scale the subnormals line up.
Expr e4m3_to_scaled_f16(const Expr& code) {
  const Expr extended = reinterpret<uint16_t>(cast<int16_t>(reinterpret<int8_t>(code)));
  const Expr bits = (extended << 7) & u16(0xBFFF);
  return bits | ((bits + u16(0x80)) & u16(0x4000));  // Only the NaN code carries this far.
}

Expr decode_bf16(const Expr& bits) { return from_bits(cast<uint32_t>(bits) << 16); }

}  // namespace

Expr Codecs::decode_f16(const Expr& bits) const {
  if (hardware_.f16) return cast<float>(reinterpret(Halide::Float(16), bits));
  // No float32 subnormal appears on the way: they are slow on some CPUs.
  const Expr shifted = cast<uint32_t>(bits & u16(0x7FFF)) << 13;
  const Expr subnormal = to_bits(from_bits(shifted + u32(113U << 23)) - 0x1p-14F);
  const Expr order = reinterpret<int32_t>(shifted);
  const Expr unsigned_bits = select(order < (1 << 23), subnormal, order < (31 << 23),
                                    shifted + u32(112U << 23), shifted | u32(kInfinityBits));
  return from_bits(unsigned_bits | (cast<uint32_t>(bits & u16(0x8000)) << 16));
}

Expr Codecs::decode(DType dtype, const Expr& bits) const {
  switch (dtype) {
    case DType::kF32:
      return from_bits(bits);
    case DType::kF16:
      return decode_f16(bits);
    case DType::kBf16:
      return decode_bf16(bits);
    case DType::kE4m3:
      return hardware_.fp8 ? decode_f16(convert(Conversion::kE4m3ToF16, bits))
                           : decode_f16(e4m3_to_scaled_f16(bits)) * 256.F;
    case DType::kE5m2:
      return decode_f16(cast<uint16_t>(bits) << 8);
    case DType::kHif8:
      return decode_bf16(hardware_.hif8 ? convert(Conversion::kHif8ToBf16, bits)
                                        : hif8_to_bf16(bits));
    case DType::kInt8:
      return cast<float>(reinterpret<int8_t>(bits));
    case DType::kInt32:
      return cast<float>(reinterpret<int32_t>(bits));
  }
  return {};
}

Expr Codecs::encode_result(DType dtype, const Expr& value) const {
  if (hardware_.any_nan_payload) return encode(dtype, value);
  // Such a NaN has nothing in its low half to carry into the high one.
  if (dtype == DType::kBf16) return encode(dtype, value, Halide::Internal::const_false());
  // It is quiet, and so shows in the high half, which these codecs have in a narrow vector anyway.
  if (dtype == DType::kHif8) {
    return hardware_.hif8 ? convert(Conversion::kF32ToHif8, value) : encode_hif8(value, true);
  }
  const bool has_high_half = dtype == DType::kE4m3 || dtype == DType::kE5m2;
  return encode(dtype, value, has_high_half ? magnitude(high_half(value)) > 0x7F80 : is_nan(value));
}

Expr Codecs::encode(DType dtype, const Expr& value) const {
  const bool reads_top_only = dtype == DType::kHif8 && hardware_.hif8;
  return encode(dtype, reads_top_only ? plain_nan(value) : value, is_nan(value));
}

Expr Codecs::encode(DType dtype, const Expr& value, const Expr& value_is_nan) const {
  switch (dtype) {
    case DType::kF32:
      return to_bits(value);
    case DType::kF16:
      return hardware_.f16 ? reinterpret<uint16_t>(cast(Halide::Float(16), value))
                           : encode_minifloat(kF16, value, value_is_nan, hardware_);
    case DType::kBf16:
      return hardware_.bf16 ? convert(Conversion::kF32ToBf16, value)
                            : select(value_is_nan, u16(0x7FC0), encode_bf16(value));
    case DType::kE4m3:
      return hardware_.fp8 ? convert(Conversion::kF32ToE4m3, value)
                           : encode_minifloat(kE4m3, value, value_is_nan, hardware_);
    case DType::kE5m2:
      return hardware_.fp8 ? convert(Conversion::kF32ToE5m2, value)
                           : encode_minifloat(kE5m2, value, value_is_nan, hardware_);
    case DType::kHif8:
      return hardware_.hif8 ? convert(Conversion::kF32ToHif8, value)
                            : select(value_is_nan, u8(0x80), encode_hif8(value, false));
    case DType::kInt8:
      if (hardware_.slow_selects) {
        return int8_or_zero(clamp(value + kIntegerBias, kIntegerBias - 128, kIntegerBias + 127));
      }
      return hardware_.int8 ? convert(Conversion::kF32ToInt8, value)
                            : select(value_is_nan, u8(0), encode_int8(value));
    case DType::kInt32:
      break;
  }
  throw std::logic_error("nothing is encoded as int32");
}

Expr Codecs::clamp(const Expr& value, const Expr& low, const Expr& high) const {
  if (hardware_.clamping) return marker(value.type(), kClamp, {value, low, high});
  const Expr raised = select(value < low, low, value);
  return select(high < raised, high, raised);
}

Expr Codecs::round_to_integer(const Expr& value) const {
  if (hardware_.rounding) return round(value);
  // Halide's own goes through int32 here. Floats from 2^23 on are whole already.
  const Expr absolute = from_bits(magnitude(to_bits(value)));
  const Expr rounded = select(absolute < 0x1p23F, (absolute + 0x1p23F) - 0x1p23F, absolute);
  return from_bits(to_bits(rounded) | (to_bits(value) & u32(0x80000000)));
}

}  // namespace hq::gen
