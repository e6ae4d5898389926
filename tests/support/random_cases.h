// Calls drawn at random: any operator, dtype, rank, size, layout and value.
#pragma once

#include "tests/support/case.h"
#include "tests/support/patterns.h"

namespace support {

// Puts the free dimensions in any order and direction, with gaps that are multiples of `alignment`.
void scramble(Operand& operand, int64_t alignment, Random& random);

Case random_case(Random& random);

}  // namespace support
