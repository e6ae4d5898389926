// A number that many others are divided by. Where division is slow they share its reciprocal, and
// get the same bytes: lowering/cuda/division.cpp says why.
#pragma once

#include <Halide.h>

#include "lowering/common/markers.h"
#include "numerics/bits.h"

namespace hq::gen {

// What a caller needs of a quotient that is smaller than kTinyQuotient.
enum class TinyQuotients { kExact, kSignOnly };

constexpr float kTinyQuotient = 0x1p-40F;

class Divisor {
 public:
  // The second argument of the constructor. It is NaN unless the shortcut is safe and `allowed`.
  static Expr reciprocal_of(const Expr& value, TinyQuotients tiny,
                            const Expr& allowed = Halide::Internal::const_true()) {
    // A positive divisor keeps the sign of a zero.
    const float least = tiny == TinyQuotients::kExact ? 0x1p-126F : 0x1p-60F;
    const Expr is_safe = value >= least && value <= 0x1p60F && allowed;
    return select(is_safe, 1.F / value, from_bits(u32(kNanBits)));
  }

  // With an undefined `reciprocal`, division is plain.
  Divisor(Expr value, Expr reciprocal)
      : value_(std::move(value)), reciprocal_(std::move(reciprocal)) {}

  Expr divide(const Expr& dividend, TinyQuotients tiny) const {
    if (!reciprocal_.defined()) return dividend / value_;
    return checked_quotient(dividend, value_, reciprocal_, tiny == TinyQuotients::kExact);
  }

 private:
  Expr value_;
  Expr reciprocal_;
};

// For dividends that were f16 or bf16, and quotients that become codes. Two products with the parts
// of a long reciprocal come within 2^-44 of the quotient, and for so short a dividend that decides
// every code. tests/lowering/division_of_halves_test.cpp tries all that could be close.
class DivisorOfHalves {
 public:
  struct Reciprocal {
    Expr high;
    Expr low;  // Positive, which keeps the sign of a zero.
  };

  // `rounded` is 1 / value.
  static Reciprocal reciprocal_of(const Expr& value, const Expr& rounded) {
    const Expr high = from_bits(to_bits(rounded) - u32(1));
    return {high, fused_multiply_add(negated(value), high, 1.F) * rounded};
  }

  static Expr divide(const Expr& dividend, const Expr& value, const Reciprocal& reciprocal) {
    // From 2^-126 to 2^96 both parts are normal numbers.
    const Expr is_extreme = to_bits(value) - u32(1U << 23) > u32(222U << 23);
    return select_for_vector(
        is_extreme, dividend / value,
        fused_multiply_add(dividend, reciprocal.high, dividend * reciprocal.low));
  }
};

}  // namespace hq::gen
