// With r = 1 / s, q = x * r and e = q * s - x, the result q - e * r is x / s, correctly rounded, as
// long as nothing overflows or underflows. (e and the result round once each.) Before its last
// rounding it is within 2^-21 of an ulp of x / s, so only a quotient that close to a tie could go
// wrong, and tests/lowering/division_test.cpp tries every such pair of significands.
//
// For s from 2^-60 to 2^60, an overflow makes the result NaN. An underflow needs |x| below 2^-100
// or a subnormal quotient. It leaves the result below 2^-40, with the right sign.
//
// Where those matter, e is computed 2^48 times as large, and cannot underflow. A subnormal result
// is then right too, unless it is exactly a tie, which takes an s of 2 or more.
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

Expr any_is_not_finite(const std::vector<Expr>& numbers) {
  const auto absolute = [](const Expr& x) { return marker(x.type(), "llvm.fabs.f32", {x}); };
  Expr largest = absolute(numbers[0]);
  for (size_t n = 1; n < numbers.size(); n++) {
    largest = marker(largest.type(), "llvm.nvvm.fmax.nan.f", {largest, absolute(numbers[n])});
  }
  return !is_finite_float(largest);
}

Expr quotient_without_underflow(const Expr& dividend, const Expr& divisor, const Expr& reciprocal) {
  const Expr estimate = unfused_product(dividend, reciprocal);
  const Expr excess =
      fused_excess(estimate, unfused_product(divisor, 0x1p48F), unfused_product(dividend, 0x1p48F));
  return fused_shortfall(excess, unfused_product(reciprocal, 0x1p-48F), estimate);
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
    quick.push_back(tiny_ones_matter ? quotient_without_underflow(dividend, divisor, reciprocal)
                                     : quotient_from_reciprocal(dividend, divisor, reciprocal));
    plain.push_back(ir::Call::make(Halide::Float(32), ir::Call::strict_div, {dividend, divisor},
                                   ir::Call::PureIntrinsic));
  }
  const Expr quick_ones = ir::Shuffle::make_concat(quick);
  const Expr plain_ones = ir::Shuffle::make_concat(plain);
  Expr all = either(any_is_nan(quick), plain_ones, quick_ones);
  if (tiny_ones_matter) {
    const Expr overflows = any_is_not_finite(quick);
    const Expr may_tie = to_bits(divisor) >= to_bits(2.F);
    all = either(overflows || may_tie,
                 either(overflows || any_is_tiny(dividends), plain_ones, quick_ones), quick_ones);
  }
  std::vector<Expr> quotients(dividends.size());
  for (size_t lane = 0; lane < quotients.size(); lane++) {
    quotients[lane] = ir::Shuffle::make_extract_element(all, static_cast<int>(lane));
  }
  return quotients;
}

}  // namespace hq::gen
