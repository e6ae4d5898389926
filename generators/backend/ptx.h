// Halide 21 stops at sm_86, and cannot name some instructions that it has. Each such conversion is
// compiled as a stand-in, a division with a rounding mode that no kernel uses, and put in its place
// in the PTX text.
#pragma once

#include <Halide.h>

#include <string>

#include "backend/markers.h"

namespace hq::gen {

// Converts two neighbours at once. The result is a uint32 with `first` in its lowest bits.
Expr convert_pair(Conversion conversion, const Expr& first, const Expr& second);

// The PTX of Halide's module, made ready for GPUs of compute capability `sm` and later.
std::string finish_ptx(std::string ptx, int sm);

}  // namespace hq::gen
