// The one order in which every target adds, as docs/operators.md writes it.
#pragma once

#include <span>

namespace reference {

float ordered_sum(std::span<const float> terms);

}  // namespace reference
