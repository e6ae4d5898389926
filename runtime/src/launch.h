// Runs a generated kernel over a grid. generators/pipeline/kernel.h is the other side of this
// calling convention: a kernel takes its context, the width, the batch size, the first block, the
// alignment, each extent, the operator's scalars, and then a buffer for each operand.
#pragma once

#include <halquant/halquant.h>

#include <initializer_list>

#include "grid.h"
#include "kernels.h"

namespace hq {

struct Variant {
  Family family;
  hq_dtype input;
  hq_dtype output;
};

// `scalars` point to values of exactly the types that the generator declares.
void launch(const hq_context& context, const Variant& variant, const Grid& grid,
            std::initializer_list<const void*> scalars);

}  // namespace hq
