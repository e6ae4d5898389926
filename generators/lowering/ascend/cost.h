// What a kernel is expected to cost on one vector core of A2/A3. It is a model: no card was timed.
#pragma once

#include <string>

#include "lowering/ascend/tile_ir.h"

namespace hq::gen::ascend {

struct Cost {
  int tile_rows = 0;
  int tile_columns = 0;
  int buffer_bytes = 0;
  // For the elements of one tile, with their share of all the rest.
  double vector_instructions = 0;
  double bytes_moved = 0;
  // For one element: from the kernel's start to its end, and while the vector pipe is busy.
  double cycles = 0;
  double vector_cycles = 0;

  std::string as_json() const;
};

// Follows a call on 128 rows of 4096 values, in blocks of `block_width` or, with 0, whole rows.
Cost estimate_cost(const Program& program, int block_width);

}  // namespace hq::gen::ascend
