// The alignments that kernels are specialised for.
#pragma once

#include <span>
#include <vector>

#include "tests/support/case.h"

namespace support {

struct Matrix {
  int64_t columns;
  int64_t gap;
  int64_t multiple;  // of the length, the row stride and the pointers, in elements

  Shape with_rows(int64_t rows) const { return {reference::round_up(rows, multiple), columns}; }
  bool operator==(const Matrix&) const = default;
};

// Rows of about each length, in each class of alignment. HALQUANT_FEW_SHAPES leaves just enough
// lengths to reach every kernel, for a slow checker.
std::vector<Matrix> swept_matrices(std::span<const int64_t> row_lengths);

}  // namespace support
