// Conversions between float32 and every other dtype, and the rounding that goes with them. Each
// codec has a file in codecs/.
#pragma once

#include <Halide.h>

#include "numerics/bits.h"
#include "numerics/dtypes.h"
#include "numerics/hardware.h"

namespace hq::gen {

class Codecs {
 public:
  explicit Codecs(Hardware hardware) : hardware_(hardware) {}

  // Exact, except that an int32 may be rounded. A 4-bit code comes as load_nibble_if() gives it.
  Expr decode(hq_dtype dtype, const Expr& bits) const;

  // Rounds, and saturates if `dtype` is one of codes. A 4-bit code is the low byte of the result.
  Expr encode(hq_dtype dtype, const Expr& value) const;

  // The same, for the result of arithmetic, if the caller knows cheaply whether it is NaN.
  Expr encode(hq_dtype dtype, const Expr& value, const Expr& value_is_nan) const;

  // The same, for the result of arithmetic. If `dtype` is bf16, each operand has to be a code, a
  // bf16, or have gone through plain_nan().
  Expr encode_result(hq_dtype dtype, const Expr& value) const;

  // The sum and the product of two floats' bits, narrowed to their dtype again.
  Expr add(hq_dtype dtype, const Expr& left, const Expr& right) const;
  Expr multiply(hq_dtype dtype, const Expr& left, const Expr& right) const;

  const Hardware& hardware() const { return hardware_; }

  // Whether encoding to `dtype` in software is mostly arithmetic on bytes, and not on 16 bits.
  static bool works_in_bytes(hq_dtype dtype) { return dtype == HQ_HIF8; }

  // To the nearest integer, ties to even.
  Expr round_to_integer(const Expr& value) const;

  // NaN stays NaN. A zero that meets a bound of zero may have either sign.
  Expr clamp(const Expr& value, const Expr& low, const Expr& high) const;

 private:
  Hardware hardware_;
};

}  // namespace hq::gen
