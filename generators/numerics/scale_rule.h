// From a block's largest magnitude to its scale.
#pragma once

#include <Halide.h>

#include <vector>

#include "lowering/common/markers.h"
#include "numerics/bits.h"

namespace hq::gen {

// The three rules cost the same, so they are arguments of a kernel and not variants of it.
struct ScaleRule {
  Expr divides;       // The rule `divide`; otherwise `multiply` or `pow2`.
  Expr power_of_two;  // The rule `pow2`.
  Expr amax_floor;
  Expr scale_max;
  bool division_is_slow;

  enum Part { kFactor, kStoredScale, kNormalizer, kReciprocal };

  // All that a block's elements and its scale need. The factor is NaN for a block with a NaN or an
  // infinity.
  std::vector<Expr> scaling(const Expr& amax) const {
    const Expr floored = max(amax, amax_floor);
    const Expr quotient = select(divides, floored, scale_max) / select(divides, scale_max, floored);
    const Expr bounded = select(to_bits(quotient) == u32(kInfinityBits), 0x1.FEp127F, quotient);
    const Expr kept_bits = select(power_of_two, u32(kInfinityBits), u32(~0U));
    const Expr is_zero = select(divides, quotient, floored) == 0.F;
    const Expr factor = from_bits(select(to_bits(amax) >= u32(kInfinityBits), u32(kNanBits),
                                         is_zero, to_bits(1.F), to_bits(bounded) & kept_bits));
    if (!uses_reciprocal())
      return {factor, select(divides || is_nan(factor), factor, 1.F / factor)};

    // A power of two that brings the divisor near 1. No element then overflows, and one that
    // underflows is far too small for a code, and keeps its sign.
    const Expr normalizer = from_bits(u32(254U << 23) - (to_bits(factor) & u32(kInfinityBits)));
    const Expr reciprocal = 1.F / select(divides, factor * normalizer, factor);
    return {factor, select(divides || is_nan(factor), factor, reciprocal), normalizer, reciprocal};
  }

  Expr apply(const Expr& value, const Halide::Tuple& block) const {
    const Expr quotient =
        uses_reciprocal()
            ? corrected_quotient(value * block[kNormalizer], block[kFactor] * block[kNormalizer],
                                 block[kReciprocal])
            : value / block[kFactor];
    return uniform_select(divides, quotient, value * block[kFactor]);
  }

  bool uses_reciprocal() const {
    return division_is_slow && !Halide::Internal::is_const_zero(divides);
  }
};

inline Expr encode_ue8m0(const Expr& scale) { return Halide::cast<uint8_t>(to_bits(scale) >> 23); }

inline Expr decode_ue8m0(const Expr& byte) {
  return from_bits(select(byte == 0, u32(1U << 22), byte == 255, u32(kNanBits),
                          Halide::cast<uint32_t>(byte) << 23));
}

}  // namespace hq::gen
