// Conversions between float32 and every other dtype.
#pragma once

#include <Halide.h>

#include "numerics/bits.h"
#include "numerics/dtypes.h"

namespace hq::gen {

// The conversions that a target has as instructions. They give the same bytes as the software ones.
struct Hardware {
  bool f16 = false;
  bool bf16 = false;
  bool fp8 = false;
};

class Codecs {
 public:
  explicit Codecs(Hardware hardware) : hardware_(hardware) {}

  // Exact.
  Expr decode(DType dtype, const Expr& bits) const;

  // Rounds, and saturates if `dtype` is a code format.
  Expr encode(DType dtype, const Expr& value) const;

  // The same, for a caller that knows more cheaply than by looking whether `value` is NaN.
  Expr encode(DType dtype, const Expr& value, const Expr& value_is_nan) const;

 private:
  Expr decode_f16(const Expr& bits) const;

  Hardware hardware_;
};

// To the nearest integer, ties to even, for |value| below 2^22. Zero loses its sign.
Expr round_small(const Expr& value);

}  // namespace hq::gen
