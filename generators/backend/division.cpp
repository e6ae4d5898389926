// With r = 1 / s, q = x * r and e = q * s - x, the result q - e * r is x / s, correctly rounded, as
// long as nothing overflows or underflows. (e and the result round once each.) Before its last
// rounding it is within 2^-21 of an ulp of x / s, so only a quotient that close to a tie could go
// wrong, and tests/division_test.cpp tries every such pair of significands. Numbers outside a safe
// range get a plain division.
#include "backend/division.h"

#include "backend/ir.h"
#include "backend/ptx.h"
#include "numerics/bits.h"

namespace hq::gen {
namespace {

Expr power_of_two_bits(int exponent) { return u32(static_cast<uint32_t>(127 + exponent) << 23); }

Expr plain_quotient(const Expr& dividend, const Expr& divisor) {
  return ir::Call::make(Halide::Float(32), ir::Call::strict_div, {dividend, divisor},
                        ir::Call::PureIntrinsic);
}

}  // namespace

Expr quotient_from_reciprocal(const Expr& dividend, const Expr& divisor, const Expr& reciprocal) {
  const Expr estimate = unfused_product(dividend, reciprocal);
  return fused_shortfall(fused_excess(estimate, divisor, dividend), reciprocal, estimate);
}

std::vector<Expr> divide_all(const std::vector<Expr>& dividends, const Expr& divisor) {
  const Expr reciprocal = plain_quotient(1.F, divisor);
  std::vector<Expr> quick;
  std::vector<Expr> plain;
  Expr largest = u32(0);
  Expr below_smallest = u32(~0U);
  for (const Expr& dividend : dividends) {
    quick.push_back(quotient_from_reciprocal(dividend, divisor, reciprocal));
    plain.push_back(plain_quotient(dividend, divisor));
    const Expr size = to_bits(dividend) & u32(0x7FFFFFFF);
    largest = max(largest, size);
    below_smallest = min(below_smallest, size - u32(1));  // Zero is safe, and wraps out of sight.
  }
  // The divisor is positive, which keeps the sign of a zero.
  const Expr is_safe = to_bits(divisor) >= power_of_two_bits(-60) &&
                       to_bits(divisor) <= power_of_two_bits(60) &&
                       below_smallest >= power_of_two_bits(-64) && largest <= power_of_two_bits(64);
  const Expr all =
      either(is_safe, ir::Shuffle::make_concat(quick), ir::Shuffle::make_concat(plain));
  std::vector<Expr> quotients(dividends.size());
  for (size_t lane = 0; lane < quotients.size(); lane++) {
    quotients[lane] = ir::Shuffle::make_extract_element(all, static_cast<int>(lane));
  }
  return quotients;
}

}  // namespace hq::gen
