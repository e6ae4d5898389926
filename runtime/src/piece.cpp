#include "piece.h"

#include <algorithm>
#include <memory>

namespace hq {
namespace {

int64_t step_along(int dim, const PieceSize& size) {
  return dim < std::ssize(size) ? size[dim] : 1;
}

int32_t narrow(int64_t number) { return static_cast<int32_t>(number); }

void set_strides(PieceOperand& to, const Operand& from) {
  to.dimensions[0].stride = to.column_stride = narrow(from.column_stride);
  to.dimensions[1].stride = to.block_stride = narrow(from.strides[kBlockDim]);
  to.dimensions[2].stride = to.row_stride = narrow(from.strides[kRowDim]);
  to.dimensions[3].stride = to.batch_stride = narrow(from.strides[kBatchDim]);
  to.jump_every_4_columns = narrow(from.jumps.every_4_columns);
  to.jump_every_4_blocks = narrow(from.jumps.every_4_blocks);
  to.jump_every_4_rows = narrow(from.jumps.every_4_rows);
  to.jump_every_32_rows = narrow(from.jumps.every_32_rows);
  to.jump_every_128_rows = narrow(from.jumps.every_128_rows);
}

}  // namespace

int64_t Piece::count(const Grid& grid, const PieceSize& size) {
  int64_t pieces = 1;
  for (int dim = 0; dim < grid.dims(); dim++) {
    const int64_t step = step_along(dim, size);
    if (grid.size(dim) > step) pieces *= ceil_div(grid.size(dim), step);
  }
  return pieces;
}

Piece::Piece(const Grid& grid, const PieceSize& size, int64_t index) : width(narrow(grid.width())) {
  std::array<int64_t, kMaxDims> origin{};
  int moved_dims = 0;
  for (; index > 0; moved_dims++) {
    const int64_t step = step_along(moved_dims, size);
    const int64_t count = std::max<int64_t>(ceil_div(grid.size(moved_dims), step), 1);
    origin[moved_dims] = index % count * step;
    index /= count;
  }
  const auto within = [&](int dim, int64_t whole) {
    return narrow(std::clamp<int64_t>(whole - origin[dim], 0, size[dim]));
  };
  const auto set_extent = [&](auto& to, const Extent& extent) {
    const bool has_last = origin[kBlockDim] + size[kBlockDim] >= extent.sizes[kBlockDim];
    to.last_width = has_last ? narrow(extent.last_width) : width;
    to.blocks = within(kBlockDim, extent.sizes[kBlockDim]);
    to.rows = within(kRowDim, extent.sizes[kRowDim]);
  };
  set_extent(*this, grid.extents()[0]);
  first_block = narrow(origin[kBlockDim]);
  first_row = narrow(std::min<int64_t>(origin[kRowDim], INT32_MAX));
  batch = within(kBatchDim, grid.size(kBatchDim));

  start_operand();
  for (const Operand& from : grid.operands()) {
    PieceOperand& to = start_operand();
    std::byte* data = from.data;
    for (int dim = 0; dim < moved_dims; dim++) data += from.bytes_to(dim, origin[dim]);
    to.buffer.host = reinterpret_cast<uint8_t*>(data);
    to.buffer.device = reinterpret_cast<uintptr_t>(data);
    to.dtype = from.dtype;
    set_extent(to, grid.extents()[from.extent]);
    set_strides(to, from);
  }
}

bool Piece::keep_rows_in_use(OperandId counts) {
  const int64_t count = *reinterpret_cast<const int32_t*>((*this)[counts].buffer.host);
  rows = narrow(std::clamp<int64_t>(count - first_row, 0, rows));
  for (Slot& slot : std::span(slots_.data(), slot_count_)) {
    slot.operand.rows = std::min(slot.operand.rows, rows);
  }
  return rows > 0;
}

PieceOperand& Piece::start_operand() {
  PieceOperand& operand = *std::construct_at(&slots_[slot_count_++].operand);
  operand.buffer.dim = operand.dimensions.data();
  return operand;
}

}  // namespace hq
