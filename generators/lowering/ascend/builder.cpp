#include "lowering/ascend/builder.h"

#include <algorithm>

namespace hq::gen::ascend {

void Builder::move(const Tile& to, const Tile& from, size_t settled) {
  if (block().size() > settled) {
    Op& last = block().back();
    if (last.result && last.result->buffer == from.buffer && last.result->bytes() == from.bytes() &&
        std::ranges::count(last.operands, to.buffer, &Tile::buffer) == 0) {
      last.result->buffer = to.buffer;
      last.result->offset = to.offset;
      return;
    }
  }
  add({Code::kMove, to, {from}});
}

// The instruction takes every second or every fourth lane.
Tile Builder::pick(const Tile& source, int stride, int phase) {
  if (stride == 1) return source;
  if (stride > 4) return pick(pick(source, 4, phase % 4), stride / 4, phase / 4);
  return compute(Code::kPick, source.type, 1, source.count() / stride, {source.as(source.type)},
                 phase);
}

Tile Builder::blocks_of(const Tile& column) {
  const Tile source = in_whole_blocks(column);
  return compute(Code::kRowExpand, column.type, source.rows, column.lanes_per_block(), {source})
      .shaped(column.count(), column.lanes_per_block());
}

Tile Builder::repeat(const Tile& single, int lanes) {
  const Tile block = blocks_of(single);
  const int blocks = (lanes + block.columns - 1) / block.columns;
  if (blocks == 1) return block.shaped(1, lanes);
  return compute(Code::kColumnExpand, block.type, blocks, block.columns, {block}).shaped(1, lanes);
}

// A sum with integer zeros changes no bits.
Tile Builder::spread(const Tile& column, int width) {
  const int block = column.lanes_per_block();
  if (width <= block) return pick(blocks_of(column).as(column.type), block / width, 0);
  const Type bits = Halide::Int(column.type.bits());
  const Tile zeros = fill(column.count() * width, Halide::Internal::make_zero(bits));
  return by_row(Code::kAdd, zeros, column.as(bits)).as(column.type);
}

Tile Builder::by_row(Code code, const Tile& lanes, const Tile& column) {
  const int rows = column.count();
  const int width = lanes.count() / rows;
  if (width <= lanes.lanes_per_block()) return compute(code, {lanes, spread(column, width)});
  const Tile result =
      compute(code, lanes.type, rows, width, {lanes.shaped(rows, width), blocks_of(column)});
  block().back().by_row = true;
  return result;
}

}  // namespace hq::gen::ascend
