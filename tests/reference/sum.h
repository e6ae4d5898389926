// The one order in which every target adds, as docs/operators.md writes it.
#pragma once

#include <cstddef>
#include <span>

namespace reference {

// The terms in one balanced tree, a power of two.
constexpr size_t kQatRun = 128;
constexpr size_t kRmsNormRun = 16384;

float ordered_sum(std::span<const float> terms, size_t run = kQatRun);

}  // namespace reference
