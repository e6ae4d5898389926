// From a block's largest magnitude to its scale.
#pragma once

#include <Halide.h>

#include "backend/markers.h"
#include "numerics/bits.h"

namespace hq::gen {

// The three rules cost the same, so they are arguments of a kernel and not variants of it.
struct ScaleRule {
  Expr divides;       // The rule `divide`; otherwise `multiply` or `pow2`.
  Expr power_of_two;  // The rule `pow2`.
  Expr amax_floor;
  Expr scale_max;

  // What the elements are divided or multiplied by: NaN for a block with a NaN or an infinity.
  Expr factor(const Expr& amax) const {
    const Expr floored = max(amax, amax_floor);
    const Expr quotient = select(divides, floored, scale_max) / select(divides, scale_max, floored);
    const Expr bounded = select(to_bits(quotient) == u32(kInfinityBits), 0x1.FEp127F, quotient);
    const Expr kept_bits = select(power_of_two, u32(kInfinityBits), u32(~0U));
    const Expr is_zero = select(divides, quotient, floored) == 0.F;
    return from_bits(select(to_bits(amax) >= u32(kInfinityBits), u32(kNanBits), is_zero,
                            to_bits(1.F), to_bits(bounded) & kept_bits));
  }

  Expr stored_scale(const Expr& factor) const {
    return select(divides || is_nan(factor), factor, 1.F / factor);
  }

  Expr apply(const Expr& value, const Expr& factor) const {
    return uniform_select(divides, value / factor, value * factor);
  }
};

inline Expr encode_ue8m0(const Expr& scale) { return Halide::cast<uint8_t>(to_bits(scale) >> 23); }

inline Expr decode_ue8m0(const Expr& byte) {
  return from_bits(select(byte == 0, u32(1U << 22), byte == 255, u32(kNanBits),
                          Halide::cast<uint32_t>(byte) << 23));
}

}  // namespace hq::gen
