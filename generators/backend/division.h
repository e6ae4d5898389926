// Exact division of many numbers by one, for GPUs, where each division is a dozen instructions.
#pragma once

#include <Halide.h>

#include <vector>

namespace hq::gen {

std::vector<Halide::Expr> divide_all(const std::vector<Halide::Expr>& dividends,
                                     const Halide::Expr& divisor);

}  // namespace hq::gen
