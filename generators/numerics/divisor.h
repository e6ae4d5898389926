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
  static Expr reciprocal_of(const Expr& value,
                            const Expr& allowed = Halide::Internal::const_true()) {
    // A positive divisor keeps the sign of a zero.
    const Expr is_safe = value >= 0x1p-60F && value <= 0x1p60F && allowed;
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

}  // namespace hq::gen
