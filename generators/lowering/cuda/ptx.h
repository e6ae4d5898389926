// The PTX instructions that Halide 21 cannot name: it stops at sm_86. Most are compiled as a
// stand-in, an operation with a rounding mode that no kernel uses, and put in its place in the
// text.
#pragma once

#include <Halide.h>

#include <string>

#include "lowering/common/markers.h"

namespace hq::gen {

// Converts two neighbours at once. The result is a uint32 with `first` in its lowest bits.
Expr convert_pair(Conversion conversion, const Expr& first, const Expr& second);

// The low halves of two uint32, as one.
Expr join_halves(const Expr& low, const Expr& high);

// The larger of each half of two uint32, which hold the magnitudes of f16 or bf16 values. A half
// that would be NaN as a bf16, and so is NaN as an f16 too, becomes 0x7FFF.
Expr pair_maximum(const Expr& left, const Expr& right);

// The same uint32. LLVM cannot see where it came from, and so keeps working on it in 32 bits rather
// than taking a vector apart into 16-bit registers.
Expr opaque(const Expr& word);

// The product of two int64 that were int32.
Expr wide_product(const Expr& left, const Expr& right);

// On PTX even a strict product is fused into a following sum. This one cannot be.
Expr unfused_product(const Expr& left, const Expr& right);

// left * right - other and other - left * right, each rounded once. Only division uses them, and
// the PTX says so, which lets a test tell them from a contraction.
Expr fused_excess(const Expr& left, const Expr& right, const Expr& other);
Expr fused_shortfall(const Expr& left, const Expr& right, const Expr& other);

// The low bytes of four uint32, as one.
Expr low_bytes(const Expr& first, const Expr& second, const Expr& third, const Expr& fourth);

// Lowers exact_multiply_add(). The PTX says so here too.
Expr multiply_add(const Expr& value, const Expr& factor, const Expr& addend);

// Lowers fused_multiply_add(), and in_pairs() for the halves of two uint32. The PTX names these
// too.
Expr tested_multiply_add(const Expr& left, const Expr& right, const Expr& addend);
Expr operate_on_pair(PairOperation operation, const Expr& left, const Expr& right);

// The largest int32 of a whole warp.
Expr maximum_of_warp(const Expr& value);

// Lowers across_team().
Expr across_lanes(Expr value, const Expr& threads, int most_threads);

// Has the line at an int64 address fetched into the second-level cache.
Expr prefetch_to_l2(const Expr& address);

// The PTX of Halide's module, made ready for GPUs of compute capability `sm` and later.
std::string finish_ptx(std::string ptx, int sm, int registers);

}  // namespace hq::gen
