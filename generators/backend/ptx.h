// The PTX instructions that Halide 21 cannot name: it stops at sm_86. Most are compiled as a
// stand-in, an operation with a rounding mode that no kernel uses, and put in its place in the
// text.
#pragma once

#include <Halide.h>

#include <string>

#include "backend/markers.h"

namespace hq::gen {

// Converts two neighbours at once. The result is a uint32 with `first` in its lowest bits.
Expr convert_pair(Conversion conversion, const Expr& first, const Expr& second);

// On PTX even a strict product is fused into a following sum. This one cannot be.
Expr unfused_product(const Expr& left, const Expr& right);

// left * right - other and other - left * right, each rounded once. Only division uses them, and
// the PTX says so, which lets a test tell them from a contraction.
Expr fused_excess(const Expr& left, const Expr& right, const Expr& other);
Expr fused_shortfall(const Expr& left, const Expr& right, const Expr& other);

// The PTX of Halide's module, made ready for GPUs of compute capability `sm` and later.
std::string finish_ptx(std::string ptx, int sm);

}  // namespace hq::gen
