// Exact division of many numbers by one, for GPUs, where each division is a dozen instructions.
#pragma once

#include <Halide.h>

#include <vector>

namespace hq::gen {

// Lowers corrected_quotient().
Halide::Expr quotient_from_reciprocal(const Halide::Expr& dividend, const Halide::Expr& divisor,
                                      const Halide::Expr& reciprocal);

// Lowers checked_quotient().
std::vector<Halide::Expr> divide_all(const std::vector<Halide::Expr>& dividends,
                                     const Halide::Expr& divisor, const Halide::Expr& reciprocal,
                                     bool tiny_ones_matter);

}  // namespace hq::gen
