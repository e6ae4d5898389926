// Conversions between float32 and every other dtype, and the rounding that goes with them.
#pragma once

#include <Halide.h>

#include "numerics/bits.h"
#include "numerics/dtypes.h"

namespace hq::gen {

// The operations that a target has as instructions. They give the same bytes as the software ones.
struct Hardware {
  bool f16 = false;
  bool bf16 = false;
  bool fp8 = false;
  bool hif8 = false;
  bool int8 = false;
  bool rounding = false;
  bool clamping = false;         // A minimum and a maximum that keep NaN.
  bool maskless = false;         // There are no mask registers, so a select is a blend.
  bool slow_selects = false;     // And a blend is not one step.
  bool any_nan_payload = false;  // Arithmetic may make a NaN with any bits set.
};

class Codecs {
 public:
  explicit Codecs(Hardware hardware) : hardware_(hardware) {}

  // Exact, except that an int32 may be rounded.
  Expr decode(DType dtype, const Expr& bits) const;

  // Rounds, and saturates if `dtype` is a code format.
  Expr encode(DType dtype, const Expr& value) const;

  // The same, for the result of arithmetic, if the caller knows cheaply whether it is NaN.
  Expr encode(DType dtype, const Expr& value, const Expr& value_is_nan) const;

  // The same, for the result of arithmetic. If `dtype` is bf16, each operand has to be a code, a
  // bf16, or have gone through plain_nan().
  Expr encode_result(DType dtype, const Expr& value) const;

  // Whether encoding to `dtype` in software is mostly arithmetic on bytes, and not on 16 bits.
  static bool works_in_bytes(DType dtype) { return dtype == DType::kHif8; }

  // To the nearest integer, ties to even.
  Expr round_to_integer(const Expr& value) const;

  // NaN stays NaN. A zero that meets a bound of zero may have either sign.
  Expr clamp(const Expr& value, const Expr& low, const Expr& high) const;

 private:
  Expr decode_f16(const Expr& bits) const;

  Hardware hardware_;
};

}  // namespace hq::gen
