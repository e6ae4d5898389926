// With r = 1 / s, q = x * r and e = q * s - x, the result q - e * r is x / s, correctly rounded, as
// long as nothing overflows or underflows. (e and the result round once each.) Before its last
// rounding it is within 2^-21 of an ulp of x / s, so only a quotient that close to a tie could go
// wrong, and tests/lowering/division_test.cpp tries every such pair of significands.
//
// For s from 2^-60 to 2^60, an overflow makes the result NaN. An underflow needs |x| below 2^-100
// or a subnormal quotient. It leaves the result below 2^-40, with the right sign.
#include "lowering/cuda/division.h"

#include "lowering/common/ir.h"
#include "lowering/cuda/ptx.h"
#include "numerics/bits.h"

namespace hq::gen {
namespace {

// Whether some number is neither zero nor as large as 2^-64.
Expr any_is_tiny(const std::vector<Expr>& numbers) {
  // Doubling drops the sign, and a zero wraps out of sight.
  Expr smallest = u32(~0U);
  for (const Expr& number : numbers) smallest = min(smallest, to_bits(number) * u32(2) - u32(1));
  return smallest < u32(((127U - 64) << 24) - 1);
}

// In pairs, because one comparison tests two numbers.
Expr any_is_nan(const std::vector<Expr>& numbers) {
  Expr found = ir::const_false();
  for (size_t n = 0; n < numbers.size(); n += 2) {
    found = found || (is_nan(numbers[n]) || is_nan(numbers[std::min(n + 1, numbers.size() - 1)]));
  }
  return found;
}

}  // namespace

Expr quotient_from_reciprocal(const Expr& dividend, const Expr& divisor, const Expr& reciprocal) {
  const Expr estimate = unfused_product(dividend, reciprocal);
  return fused_shortfall(fused_excess(estimate, divisor, dividend), reciprocal, estimate);
}

std::vector<Expr> divide_all(const std::vector<Expr>& dividends, const Expr& divisor,
                             const Expr& reciprocal, bool tiny_ones_matter) {
  std::vector<Expr> quick;
  std::vector<Expr> plain;
  for (const Expr& dividend : dividends) {
    quick.push_back(quotient_from_reciprocal(dividend, divisor, reciprocal));
    plain.push_back(ir::Call::make(Halide::Float(32), ir::Call::strict_div, {dividend, divisor},
                                   ir::Call::PureIntrinsic));
  }
  Expr is_wrong = any_is_nan(quick);
  if (tiny_ones_matter) is_wrong = is_wrong || any_is_tiny(dividends);
  const Expr all =
      either(is_wrong, ir::Shuffle::make_concat(plain), ir::Shuffle::make_concat(quick));
  std::vector<Expr> quotients(dividends.size());
  for (size_t lane = 0; lane < quotients.size(); lane++) {
    quotients[lane] = ir::Shuffle::make_extract_element(all, static_cast<int>(lane));
  }
  return quotients;
}

}  // namespace hq::gen
