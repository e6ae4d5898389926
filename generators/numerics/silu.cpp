#include "numerics/silu.h"

#include <numbers>
#include <vector>

#include "lowering/common/markers.h"

namespace hq::gen {
namespace {

constexpr float kLog2E = std::numbers::log2e_v<float>;

// NOLINTBEGIN(modernize-use-std-numbers): the other constants are only near such numbers.

// The formula of docs/operators.md. With t = n ln 2 + r, exp(t) = 2^n exp(r), and |r| < 0.35.
Expr silu(const Codecs& codecs, const Expr& gate) {
  // Beyond these the sum with 1 is 1, or infinite.
  const Expr t = codecs.clamp(0.F - gate, -20.F, 89.F);
  const Expr biased = t * kLog2E + kIntegerBias;
  const Expr n = biased - kIntegerBias;
  // The first part of ln 2 is short, so its product is exact.
  const Expr r = (t - n * 0x1.63p-1F) + n * 0x1.BD0106p-13F;
  Expr q = 0x1.6A23Fp-10F;
  for (const float c : {0x1.123A0Ap-7F, 0x1.5558F2p-5F, 0x1.555492p-3F, 0x1.FFFFFCp-2F}) {
    q = q * r + c;
  }
  const Expr p = ((r * r) * q + r) + 1.F;
  // 2^128 is no float.
  const Expr half_power = from_bits((to_bits(biased) + u32(126)) << 23);
  return gate / ((p + p) * half_power + 1.F);
}

// Gates of 16 bits need half the instructions. These are minimax constants, nudged until every gate
// rounds as it does above. So only a test of all gates can say whether a change here is right.
struct ShortFormula {
  std::vector<float> power_of_two;  // A polynomial, from its highest term down.
  float root_of_two;
};

const ShortFormula kForBf16{{0x1.3AECE6p-7F, 0x1.CA1FE2p-5F, 0x1.EC06F6p-3F, 0x1.62DEE2p-1F, 1.F},
                            0x1.6A116Cp0F};
const ShortFormula kForF16{{0x1.4ABA44p-13F, 0x1.53D43Ep-10F, 0x1.3BA582p-7F, 0x1.C6C296p-5F,
                            0x1.EBFB96p-3F, 0x1.62E41Ep-1F, 1.F},
                           0x1.6A10BAp0F};

// NOLINTEND(modernize-use-std-numbers)

// exp(-gate) / 4, which does not overflow.
Expr quarter_exponential(const ShortFormula& formula, const Expr& gate) {
  // With -gate log2(e) = n + r, the low bits of this are n - 2.
  const Expr biased = fused_multiply_add(gate, -kLog2E, kIntegerBias - 2);
  const Expr r = fused_multiply_add(gate, -kLog2E, (kIntegerBias - 2) - biased);
  Expr p;
  for (const float c : formula.power_of_two)
    p = p.defined() ? fused_multiply_add(p, r, c) : Expr(c);
  return from_bits(to_bits(p) + (to_bits(biased) << 23));
}

Expr silu_of_bf16(const Codecs& codecs, const Expr& gate) {
  const Expr quarter = quarter_exponential(kForBf16, codecs.clamp(gate, -89.F, 20.F));
  return gate / fused_multiply_add(quarter, 4.F, 1.F);
}

constexpr float kLargestUndividedGate = 80;

Expr undivided_silu(const ShortFormula& formula, const Expr& gate) {
  const Expr quarter = quarter_exponential(formula, gate) + 0.25F;  // Of the divisor.
  // A guess from the bits, within 2% of 1 / (quarter sqrt(2)). Each of Newton's steps squares the
  // error, and leaves out a constant factor.
  Expr inverse = from_bits(u32(0x7EB22000) - to_bits(quarter));
  for (const float c : {formula.root_of_two, 1.F}) {
    inverse *= fused_multiply_add(negated(quarter), inverse, c);
  }
  return gate * inverse;
}

}  // namespace

Expr narrowed_silu(const Codecs& codecs, hq_dtype dtype, const Expr& gate) {
  const Hardware& hardware = codecs.hardware();
  Expr value = hardware.fused && dtype == HQ_BF16 ? silu_of_bf16(codecs, gate) : silu(codecs, gate);
  if (hardware.fused && !hardware.fast_division && dtype != HQ_F32) {
    value = select_for_vector(abs(gate) > kLargestUndividedGate, value,
                              undivided_silu(dtype == HQ_BF16 ? kForBf16 : kForF16, gate));
  }
  return codecs.encode_result(dtype, value);
}

}  // namespace hq::gen
