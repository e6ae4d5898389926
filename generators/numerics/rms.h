// What both RMSNorms multiply a row by.
#pragma once

#include "numerics/bits.h"

namespace hq::gen {

inline Expr inverse_rms(const Expr& sum_of_squares, const Expr& count, const Expr& epsilon) {
  const Expr mean = sum_of_squares / cast<float>(count);
  // An infinite sum would give 0, and so a row of plausible codes.
  return from_bits(
      select(is_finite_float(mean), to_bits(1.F / sqrt(mean + epsilon)), u32(kNanBits)));
}

}  // namespace hq::gen
