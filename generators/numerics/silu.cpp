#include "numerics/silu.h"

#include <vector>

#include "lowering/common/markers.h"

namespace hq::gen {
namespace {

constexpr float kLog2E = 0x1.715476p0F;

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

// Half the instructions, for gates of 16 bits up to this size.
constexpr float kLargestShortGate = 80;

// The polynomials for 2^r are minimax ones, nudged until every gate rounds as it does above. So
// only a test of all gates can say whether a change here is right.
Expr short_silu(hq_dtype dtype, const Expr& gate) {
  const std::vector<float> coefficients =
      dtype == HQ_BF16
          ? std::vector{0x1.3823E2p-7F, 0x1.C9DECAp-5F, 0x1.EC03B6p-3F, 0x1.62DF74p-1F, 1.F}
          : std::vector{0x1.7A7F9p-12F,
                        0x1.5CCC1Ep-10F,
                        0x1.390418p-7F,
                        0x1.C6ADD8p-5F,
                        0x1.EBFEDEp-3F,
                        0x1.62E43p-1F,
                        1.F};
  const Expr biased = fused_multiply_add(gate, -kLog2E, kIntegerBias);
  const Expr r = fused_multiply_add(gate, -kLog2E, kIntegerBias - biased);
  Expr p;
  for (const float c : coefficients) p = p.defined() ? fused_multiply_add(p, r, c) : Expr(c);
  const Expr divisor = from_bits(to_bits(p) + (to_bits(biased) << 23)) + 1.F;

  // A reciprocal within 5% from the bits, and then within the cube of that.
  const Expr guess = from_bits(u32(0x7EF311C7) - to_bits(divisor));
  const Expr error = fused_multiply_add(negated(divisor), guess, 1.F);
  const Expr reciprocal = fused_multiply_add(guess, fused_multiply_add(error, error, error), guess);
  return corrected_quotient(gate, divisor, reciprocal);
}

}  // namespace

Expr narrowed_silu(const Codecs& codecs, hq_dtype dtype, const Expr& gate) {
  Expr value = silu(codecs, gate);
  if (dtype != HQ_F32 && codecs.has_multiply_add()) {
    value = select_for_vector(abs(gate) > kLargestShortGate, value, short_silu(dtype, gate));
  }
  return codecs.encode_result(dtype, value);
}

}  // namespace hq::gen
