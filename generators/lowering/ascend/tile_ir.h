// A kernel as one vector core runs it: instructions on tiles in its unified buffer, under scalar
// control. Scalars stay Halide expressions.
#pragma once

#include <Halide.h>

#include <map>
#include <optional>
#include <string>
#include <vector>

namespace hq::gen::ascend {

using Halide::Expr;
using Halide::Type;

// The unit of the unified buffer: every tile and every row starts at a multiple of it.
constexpr int kBlockBytes = 32;

// Whatever its type in Halide, a value has one of these in a tile. A byte is extended to 16 bits,
// since the chips have no arithmetic on bytes. A mask has a bit for each lane.
inline const Type kFloatLane = Halide::Float(32);
inline const Type kIntLane = Halide::Int(32);
inline const Type kShortLane = Halide::Int(16);
inline const Type kMaskByte = Halide::UInt(8);

struct Buffer {
  std::string name;
  int bytes;
  bool is_double = false;  // It has two halves of that size. Tiles lie in the one whose turn it is.
  int address = -1;        // Set by place().

  int end() const { return address + (is_double ? 2 : 1) * bytes; }
};

// A dense, row-major view of a buffer.
struct Tile {
  int buffer = -1;
  Type type;
  int rows = 1;
  int columns = 0;
  Expr offset = 0;  // In bytes. It may depend on loops of constant extent.

  int count() const { return rows * columns; }
  int bytes() const {
    return (count() * type.bytes() + kBlockBytes - 1) / kBlockBytes * kBlockBytes;
  }

  int lanes_per_block() const { return kBlockBytes / type.bytes(); }

  // The same bytes, as one row of `other`.
  Tile as(Type other) const;
  Tile shaped(int new_rows, int new_columns) const;
};

// Each pipe runs its instructions in order, and waits for no other unless a flag tells it to.
enum class Pipe { kScalar, kVector, kLoad, kStore };
constexpr int kPipes = 4;

struct Flag {
  Pipe from = Pipe::kScalar;
  Pipe to = Pipe::kScalar;
  int event = 0;
};

enum class Code {
  kLet,  // name = scalar
  kFor,  // name from 0 below scalar
  kIf,

  kSetFlag,
  kWaitFlag,
  kBarrier,  // Within flag.from.
  kFlip,     // Gives the turn to the other half of the result's buffer.

  kLoad,
  kStore,
  kGather,  // The scalar unit sets each lane to `scalar`, an expression of kLane.

  // Lane by lane. Where a second operand is missing, `scalar` stands for it.
  kFill,
  kMove,
  kConvert,  // To int16, an f32 saturates and an int32 loses its high half. Other integers must
             // fit.
  kSqrt,
  kAdd,
  kSub,
  kMul,
  kDiv,
  kMin,
  kMax,
  kAnd,
  kOr,
  kShiftLeft,
  kShiftRight,
  kEqual,
  kNotEqual,
  kLess,
  kLessOrEqual,
  kGreater,
  kGreaterOrEqual,
  kSelect,  // mask, if set, if clear

  kRowExpand,  // Each lane of a column to one block. Wider rows would take the scalar unit.
  kColumnExpand,
  kRowMax,
  kPick,  // Every second or fourth lane, starting from lane `scalar`.
  kTranspose,
};

inline constexpr const char* kLane = "lane";

// The tensor's side of a load or a store. Only the first `rows` and `columns` of the tile move.
struct Transfer {
  std::string tensor;
  Expr index;  // In elements of the tile's type.
  Expr row_stride;
  Expr rows;
  Expr columns;
};

struct Op;
using Block = std::vector<Op>;

struct Op {
  Code code;
  std::optional<Tile> result = {};
  std::vector<Tile> operands = {};
  Expr scalar = {};
  bool by_row =
      false;  // The second operand has one block for each row, which is repeated along it.
  std::optional<Tile> scratch = {};
  Transfer transfer = {};
  Flag flag = {};
  std::string name = {};
  Block body = {};
  Block otherwise = {};

  // The result and the scratch.
  std::vector<Tile> written() const;
};

struct Parameter {
  enum class Kind { kScalar, kTensor, kStride };

  Kind kind;
  std::string name;
  Type type;
  int argument;  // Its place in the runtime's list.
  int dim = 0;
};

struct Program {
  std::string name;
  std::vector<Parameter> parameters;
  std::vector<Buffer> buffers;
  Block body;

  Tile new_tile(Type type, int rows, int columns, const std::string& label = {});

  // Of the unified buffer, once it is placed.
  int bytes_in_use() const;
};

// PTO-ISA's name, where it has one.
std::string name_of(Code code);
std::string name_of(Pipe pipe);

bool is_comparison(Code code);

// Nothing for control and synchronisation.
std::optional<Pipe> pipe_of(Code code);

// A mask for that many lanes has this many bytes.
inline int mask_bytes(int lanes) { return (lanes + 7) / 8; }

// Visits a block's operations and those inside them, in the order of the text.
template <typename AnyBlock, typename Visit>
void for_each_op(AnyBlock& block, const Visit& visit) {
  for (auto& op : block) {
    visit(op);
    for_each_op(op.body, visit);
    for_each_op(op.otherwise, visit);
  }
}

// How many operations of a block write each buffer, or read it.
using Uses = std::map<int, int>;
Uses writes_in(const Block& block);
Uses reads_in(const Block& block);

}  // namespace hq::gen::ascend
