// The part of a grid that one run of a kernel covers. A generator's input ATTRIBUTE_of_piece is the
// member of that name in Piece, and ATTRIBUTE_of_TENSOR the one in PieceOperand.
#pragma once

#include <HalideRuntime.h>

#include <array>
#include <cstdint>

#include "grid.h"
#include "kernels.h"

namespace hq {

// Along blocks, rows and the first batch dimension.
using PieceSize = std::array<int64_t, 3>;

// A stride or a jump that does not fit is one along which the piece takes no step.
struct PieceOperand {
  halide_buffer_t buffer;
  std::array<halide_dimension_t, 4> dimensions;
  hq_dtype dtype = 0;
  int32_t last_width = 0;
  int32_t blocks = 0;
  int32_t rows = 0;
  int32_t column_stride = 0;
  int32_t block_stride = 0;
  int32_t row_stride = 0;
  int32_t batch_stride = 0;
  int32_t jump_every_4_columns = 0;
  int32_t jump_every_4_blocks = 0;
  int32_t jump_every_4_rows = 0;
  int32_t jump_every_32_rows = 0;
  int32_t jump_every_128_rows = 0;
};

class Piece {
 public:
  static int64_t count(const Grid& grid, const PieceSize& size);

  // Piece number `index`, counting along blocks first.
  Piece(const Grid& grid, const PieceSize& size, int64_t index);
  Piece(const Piece&) = delete;  // Its buffers point into it.
  Piece& operator=(const Piece&) = delete;

  // An absent one has no dtype, no extent and no memory.
  const PieceOperand& operator[](OperandId id) const { return slots_[id.index + 1].operand; }

  // Drops the rows that `counts`, in host memory, does not have in use. The piece is of one matrix.
  // Returns whether any are left.
  bool keep_rows_in_use(OperandId counts);

  void* user_context = nullptr;
  int32_t alignment = 1;  // Only CUDA kernels read it.
  int32_t streams = 0;    // Only a CPU's do.
  int32_t width;
  int32_t last_width;
  int32_t blocks;
  int32_t first_block;
  int32_t first_row;  // No more than the largest int32, which no count passes.
  int32_t rows;
  int32_t batch;

 private:
  // Left unset until it is used, since clearing them all would show in the time of a small call.
  union Slot {
    Slot() {}  // NOLINT(modernize-use-equals-default): that would be deleted.
    PieceOperand operand;
  };

  PieceOperand& start_operand();

  std::array<Slot, kMaxOperands + 1> slots_;
  size_t slot_count_ = 0;
};

}  // namespace hq
