// Narrowing two x86 vectors into one, without crossing their lanes.
#pragma once

#include <Halide.h>

namespace hq::gen {

using Halide::Expr;

// What an integer vector narrows to is the high or the low half of each lane of `wide`.
struct Halves {
  static Halves of(const Expr& narrowed);

  Expr wide;
  bool high;
};

// Those halves of two vectors, interleaved, as unsigned lanes. `has_masks` stands for AVX-512.
Expr interleave_halves(const Expr& even, const Expr& odd, bool high, bool has_masks);

}  // namespace hq::gen
