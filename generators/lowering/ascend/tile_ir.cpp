#include "lowering/ascend/tile_ir.h"

#include <algorithm>
#include <array>
#include <map>

namespace hq::gen::ascend {

Tile Tile::as(Type other) const {
  return {buffer, other, 1, (count() * type.bytes() + other.bytes() - 1) / other.bytes(), offset};
}

Tile Tile::shaped(int new_rows, int new_columns) const {
  return {buffer, type, new_rows, new_columns, offset};
}

std::vector<Tile> Op::written() const {
  std::vector<Tile> tiles;
  if (result) tiles.push_back(*result);
  if (scratch) tiles.push_back(*scratch);
  return tiles;
}

Tile Program::new_tile(Type type, int rows, int columns, const std::string& label) {
  Tile tile{static_cast<int>(buffers.size()), type, rows, columns};
  buffers.push_back({label.empty() ? "#" + std::to_string(tile.buffer) : label, tile.bytes()});
  return tile;
}

int Program::bytes_in_use() const {
  int end = 0;
  for (const Buffer& buffer : buffers) {
    if (buffer.address >= 0) end = std::max(end, buffer.end());
  }
  return end;
}

Uses writes_in(const Block& block) {
  Uses uses;
  for_each_op(block, [&](const Op& op) {
    for (const Tile& tile : op.written()) uses[tile.buffer]++;
  });
  return uses;
}

Uses reads_in(const Block& block) {
  Uses uses;
  for_each_op(block, [&](const Op& op) {
    for (const Tile& tile : op.operands) uses[tile.buffer]++;
  });
  return uses;
}

std::string name_of(Code code) {
  using enum Code;
  static const std::map<Code, const char*> names{{kLet, "let"},
                                                 {kFor, "for"},
                                                 {kIf, "if"},
                                                 {kSetFlag, "set_flag"},
                                                 {kWaitFlag, "wait_flag"},
                                                 {kBarrier, "pipe_barrier"},
                                                 {kFlip, "flip"},
                                                 {kLoad, "TLOAD"},
                                                 {kStore, "TSTORE"},
                                                 {kGather, "SetValue"},
                                                 {kFill, "TEXPANDS"},
                                                 {kMove, "TMOV"},
                                                 {kConvert, "TCVT"},
                                                 {kSqrt, "TSQRT"},
                                                 {kAdd, "TADD"},
                                                 {kSub, "TSUB"},
                                                 {kMul, "TMUL"},
                                                 {kDiv, "TDIV"},
                                                 {kMin, "TMIN"},
                                                 {kMax, "TMAX"},
                                                 {kAnd, "TAND"},
                                                 {kOr, "TOR"},
                                                 {kShiftLeft, "TSHL"},
                                                 {kShiftRight, "TSHR"},
                                                 {kEqual, "TCMP EQ"},
                                                 {kNotEqual, "TCMP NE"},
                                                 {kLess, "TCMP LT"},
                                                 {kLessOrEqual, "TCMP LE"},
                                                 {kGreater, "TCMP GT"},
                                                 {kGreaterOrEqual, "TCMP GE"},
                                                 {kSelect, "TSEL"},
                                                 {kRowExpand, "TROWEXPAND"},
                                                 {kColumnExpand, "TCOLEXPAND"},
                                                 {kRowMax, "TROWMAX"},
                                                 {kPick, "TGATHER"},
                                                 {kTranspose, "TTRANS"}};
  return names.at(code);
}

std::string name_of(Pipe pipe) {
  return std::array{"PIPE_S", "PIPE_V", "PIPE_MTE2", "PIPE_MTE3"}.at(static_cast<size_t>(pipe));
}

bool is_comparison(Code code) { return code >= Code::kEqual && code <= Code::kGreaterOrEqual; }

std::optional<Pipe> pipe_of(Code code) {
  if (code < Code::kLoad) return std::nullopt;
  if (code == Code::kLoad) return Pipe::kLoad;
  if (code == Code::kStore) return Pipe::kStore;
  return code == Code::kGather ? Pipe::kScalar : Pipe::kVector;
}

}  // namespace hq::gen::ascend
