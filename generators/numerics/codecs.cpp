#include "numerics/codecs.h"

#include <stdexcept>
#include <string>

#include "lowering/common/markers.h"
#include "numerics/codecs/bf16.h"
#include "numerics/codecs/e2m1.h"
#include "numerics/codecs/e8m0.h"
#include "numerics/codecs/hif8.h"
#include "numerics/codecs/integer.h"
#include "numerics/codecs/minifloat.h"

namespace hq::gen {
namespace {

[[noreturn]] void has_no_codec(hq_dtype dtype) {
  throw std::logic_error(std::string(info(dtype).name) + " has no codec");
}

}  // namespace

Expr Codecs::decode(hq_dtype dtype, const Expr& bits) const {
  if (info(dtype).is_integer()) return decode_integer(info(dtype).bits, bits);
  switch (dtype) {
    case HQ_F32:
      return from_bits(bits);
    case HQ_F16:
      return decode_f16(bits, hardware_);
    case HQ_BF16:
      return decode_bf16(bits, hardware_);
    case HQ_E4M3:
      return hardware_.fp8 ? decode_f16(convert(Conversion::kE4m3ToF16, bits), hardware_)
                           : decode_f16(e4m3_to_scaled_f16(bits), hardware_) * 256.F;
    case HQ_E5M2:
      return decode_f16(cast<uint16_t>(bits) << 8, hardware_);
    case HQ_HIF8:
      return decode_bf16(
          hardware_.hif8 ? convert(Conversion::kHif8ToBf16, bits) : hif8_to_bf16(bits), hardware_);
    case HQ_E8M0:
      return decode_e8m0(bits);
    case HQ_E2M1X2:
      return decode_e2m1(bits, hardware_);
    default:
      has_no_codec(dtype);
  }
}

Expr Codecs::encode_result(hq_dtype dtype, const Expr& value) const {
  if (hardware_.any_nan_payload) return encode(dtype, value);
  // Such a NaN has nothing in its low half to carry into the high one.
  if (dtype == HQ_BF16) return encode(dtype, value, Halide::Internal::const_false());
  // It is quiet, and so shows in the high half, which these codecs have in a narrow vector anyway.
  if (dtype == HQ_HIF8) {
    return hardware_.hif8 ? convert(Conversion::kF32ToHif8, value) : encode_hif8(value, true);
  }
  const bool has_high_half = info(dtype).bits <= 8 && !info(dtype).is_integer();
  return encode(dtype, value, has_high_half ? magnitude(high_half(value)) > 0x7F80 : is_nan(value));
}

Expr Codecs::encode(hq_dtype dtype, const Expr& value) const {
  // HiFloat8's quickest codecs see only the top of a float, where a quiet NaN shows.
  if (dtype == HQ_HIF8 && !hardware_.any_nan_payload) return encode_result(dtype, plain_nan(value));
  return encode(dtype, value, is_nan(value));
}

Expr Codecs::encode(hq_dtype dtype, const Expr& value, const Expr& value_is_nan) const {
  if (info(dtype).is_integer()) {
    return encode_integer(info(dtype).bits, value, value_is_nan, hardware_);
  }
  const auto in_software = [&](const Minifloat& format) {
    return cast(storage_type(dtype), encode_minifloat(format, value, value_is_nan, hardware_));
  };
  switch (dtype) {
    case HQ_F32:
      return to_bits(value);
    case HQ_F16:
      if (hardware_.tile_conversions) return convert(TileConversion::kF32ToF16, value);
      return hardware_.f16 ? reinterpret<uint16_t>(cast(Halide::Float(16), value))
                           : in_software(kF16);
    case HQ_BF16:
      if (hardware_.tile_conversions) return convert(TileConversion::kF32ToBf16, value);
      return hardware_.bf16 ? convert(Conversion::kF32ToBf16, value)
                            : select(value_is_nan, u16(0x7FC0), encode_bf16(value));
    case HQ_E4M3:
      return hardware_.fp8 ? convert(Conversion::kF32ToE4m3, value) : in_software(kE4m3);
    case HQ_E5M2:
      return hardware_.fp8 ? convert(Conversion::kF32ToE5m2, value) : in_software(kE5m2);
    case HQ_HIF8:
      return hardware_.hif8 ? convert(Conversion::kF32ToHif8, value)
                            : select(value_is_nan, u8(0x80), encode_hif8(value, false));
    case HQ_E8M0:
      return encode_e8m0(value);
    case HQ_E2M1X2:
      return encode_e2m1(value, value_is_nan, hardware_);
    default:
      has_no_codec(dtype);
  }
}

// A float32 is long enough that rounding to it first changes neither result.
Expr Codecs::add(hq_dtype dtype, const Expr& left, const Expr& right) const {
  if (hardware_.pairs && dtype != HQ_F32) {
    return in_pairs(dtype == HQ_F16 ? PairOperation::kAddF16 : PairOperation::kAddBf16, left,
                    right);
  }
  return encode_result(dtype, decode(dtype, left) + decode(dtype, right));
}

Expr Codecs::multiply(hq_dtype dtype, const Expr& left, const Expr& right) const {
  if (hardware_.pairs && dtype != HQ_F32) {
    return in_pairs(dtype == HQ_F16 ? PairOperation::kMultiplyF16 : PairOperation::kMultiplyBf16,
                    left, right);
  }
  return encode_result(dtype, decode(dtype, left) * decode(dtype, right));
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
