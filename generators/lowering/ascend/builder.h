// Appends operations to a program.
#pragma once

#include <functional>
#include <string>
#include <utility>

#include "lowering/ascend/tile_ir.h"

namespace hq::gen::ascend {

class Builder {
 public:
  explicit Builder(Program& program) : program_(program), block_(&program.body) {}

  Program& program() { return program_; }
  Block& block() { return *block_; }

  void add(Op op) { block_->push_back(std::move(op)); }

  // Each of these puts its result in a new buffer, and returns it as one row.

  Tile compute(Code code, Type type, int rows, int columns, std::vector<Tile> operands,
               const Expr& scalar = {}) {
    const Tile result = program_.new_tile(type, rows, columns);
    add({code, result, std::move(operands), scalar});
    return result.as(type);
  }

  // With the type and the lanes of the last operand.
  Tile compute(Code code, const std::vector<Tile>& operands, const Expr& scalar = {}) {
    return compute(code, operands.back().type, 1, operands.back().count(), operands, scalar);
  }

  Tile fill(int lanes, const Expr& value) {
    return compute(Code::kFill, value.type(), 1, lanes, {}, value);
  }

  Tile convert(Type type, const Tile& tile) {
    return tile.type == type ? tile : compute(Code::kConvert, type, 1, tile.count(), {tile});
  }

  Tile compare(Code code, const Tile& left, const Tile& right) {
    return compute(code, kMaskByte, 1, mask_bytes(left.count()), {left, right});
  }

  Tile compare(Code code, const Tile& left, const Expr& right) {
    return compute(code, kMaskByte, 1, mask_bytes(left.count()), {left}, right);
  }

  // Copies `from`, which nothing needs afterwards. If the block's last instruction made it, and is
  // not among its first `settled`, that writes to `to` instead.
  void move(const Tile& to, const Tile& from, size_t settled);

  // Every `stride`th lane, from lane `phase` on.
  Tile pick(const Tile& source, int stride, int phase);

  // The first lane, as often as `lanes` says.
  Tile repeat(const Tile& single, int lanes);

  // Each lane of `column`, `width` times.
  Tile spread(const Tile& column, int width);

  // Combines each row of `lanes` with its lane of `column`.
  Tile by_row(Code code, const Tile& lanes, const Tile& column);

  // What kRowExpand takes for a column: the whole blocks that it lies in.
  static Tile in_whole_blocks(const Tile& column) {
    return column.shaped(column.bytes() / column.type.bytes(), 1);
  }

  // kAnd or kOr, a word of the masks at a time.
  Tile combine_masks(Code code, const Tile& left, const Tile& right) {
    return like_mask(left, compute(code, {left.as(kIntLane), right.as(kIntLane)}));
  }

  Tile invert_mask(const Tile& mask) {
    const Tile words = mask.as(kIntLane);
    return like_mask(mask, compute(Code::kSub, {fill(words.count(), -1), words}));
  }

  // A variable for a scalar, unless it is simple already.
  Expr bind(const std::string& stem, const Expr& value) {
    Expr simplified = Halide::Internal::simplify(value);
    if (Halide::Internal::is_const(simplified)) return simplified;
    const std::string name = stem + std::to_string(bound_++);
    add({.code = Code::kLet, .scalar = simplified, .name = name});
    return Halide::Internal::Variable::make(value.type(), name);
  }

  // The operations that `build` adds, apart from the rest.
  Block nested(const std::function<void()>& build) {
    Block inner;
    Block* const outer = std::exchange(block_, &inner);
    if (build) build();
    block_ = outer;
    return inner;
  }

  void branch(const Expr& condition, const std::function<void()>& if_true,
              const std::function<void()>& if_false = {}) {
    Op op{.code = Code::kIf, .scalar = Halide::Internal::simplify(condition)};
    op.body = nested(if_true);
    op.otherwise = nested(if_false);
    add(std::move(op));
  }

 private:
  Tile blocks_of(const Tile& column);

  static Tile like_mask(const Tile& mask, const Tile& words) {
    return words.as(kMaskByte).shaped(1, mask.count());
  }

  Program& program_;
  Block* block_;
  int bound_ = 0;
};

}  // namespace hq::gen::ascend
