// The high half of a float32.
#pragma once

#include "lowering/common/markers.h"
#include "numerics/bits.h"
#include "numerics/hardware.h"

namespace hq::gen {

// The high half goes up if the low one is above 0x8000, or is just that and the high one is odd.
inline Expr encode_bf16(const Expr& value) {
  const Expr high = high_half(value);
  const Expr low = cast<uint16_t>(to_bits(value));
  return select((low | (high & u16(1))) > u16(0x8000), high + u16(1), high);
}

inline Expr decode_bf16(const Expr& bits, const Hardware& hardware) {
  if (hardware.tile_conversions) return convert(TileConversion::kBf16ToF32, bits);
  return from_bits(cast<uint32_t>(bits) << 16);
}

}  // namespace hq::gen
