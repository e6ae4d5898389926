// Checks a finished program. It takes nothing on trust from the passes that made it.
#include <algorithm>
#include <sstream>
#include <stdexcept>

#include "lowering/ascend/hazards.h"
#include "lowering/ascend/passes.h"

namespace hq::gen::ascend {
namespace {

namespace ir = Halide::Internal;

// The transfer engine counts rows in 12 bits.
constexpr int kMostRows = 4095;

template <typename... Parts>
[[noreturn]] void reject(const Parts&... parts) {
  std::ostringstream message;
  (message << ... << parts);
  throw std::runtime_error(message.str());
}

bool has_shape(const Tile& tile, int rows, int columns) {
  return tile.rows == rows && tile.columns == columns;
}

bool is_mask_for(const Tile& mask, const Tile& lanes) {
  return mask.type == kMaskByte && lanes.rows == 1 && has_shape(mask, 1, mask_bytes(lanes.columns));
}

size_t operand_count(const Op& op) {
  using enum Code;
  if (op.code == kLoad || op.code == kGather || op.code == kFill) return 0;
  if (op.code == kSelect) return 3;
  return op.code >= kAdd && op.code <= kGreaterOrEqual && !op.scalar.defined() ? 2 : 1;
}

// Whether an instruction's tiles agree with each other in number, type and shape.
bool is_well_formed(const Op& op) {
  using enum Code;
  if (op.operands.size() != operand_count(op)) return false;
  if (!op.result) return op.code == kStore;
  const Tile& result = *op.result;
  if (op.operands.empty()) return op.code == kLoad || op.scalar.type() == result.type;
  const Tile& source = op.operands.back();
  const auto like_source = [&](const Tile& tile) {
    return tile.type == source.type && has_shape(tile, source.rows, source.columns);
  };
  if (is_comparison(op.code)) return like_source(op.operands[0]) && is_mask_for(result, source);
  if (op.code == kConvert) return has_shape(result, source.rows, source.columns);
  if (result.type != source.type) return false;
  if (op.by_row) {
    return has_shape(source, result.rows, source.lanes_per_block()) &&
           op.operands[0].type == result.type &&
           has_shape(op.operands[0], result.rows, result.columns);
  }
  switch (op.code) {
    case kSelect:
      return is_mask_for(op.operands[0], source) && like_source(op.operands[1]) &&
             like_source(result);
    case kRowExpand:
      return has_shape(source, result.rows, 1) && result.rows % result.lanes_per_block() == 0 &&
             result.columns == result.lanes_per_block();
    case kColumnExpand:
      return has_shape(source, 1, result.columns);
    case kRowMax:
      return has_shape(result, source.rows, 1);
    case kTranspose:
      return has_shape(result, source.columns, source.rows) && source.rows % kTransposedRows == 0;
    case kPick:
      return result.rows == 1 && result.count() * result.type.bytes() == result.bytes() &&
             (has_shape(source, 1, 2 * result.columns) || has_shape(source, 1, 4 * result.columns));
    default:
      return like_source(op.operands[0]) && like_source(result);
  }
}

void check_instruction(const Op& op, const Chip& chip) {
  if (pipe_of(op.code) && !is_well_formed(op)) {
    reject("the tiles of ", name_of(op.code), " do not agree in number, type or shape");
  }
  if (!chip.has(op)) {
    std::ostringstream types;
    for (const Tile& tile : op.operands) types << " of " << tile.type;
    if (op.scalar.defined()) types << " with a scalar";
    if (op.result) types << " to " << op.result->type;
    reject(chip.name, " has no ", name_of(op.code), types.str());
  }
  const std::optional<Tile> scratch = Chip::scratch_for(op);
  if (scratch && (!op.scratch || op.scratch->bytes() < scratch->bytes())) {
    reject(name_of(op.code), " needs a scratch tile of ", scratch->bytes(), " bytes");
  }
}

// Follows what each block of the unified buffer holds, on every path.
class ContentCheck {
 public:
  ContentCheck(const Program& program, const Chip& chip) : program_(program), chip_(chip) {
    Owners owners(chip.buffer_bytes / kBlockBytes, kNobody);
    follow(program.body, owners);
  }

 private:
  // The buffer that last wrote each block, if that is the same on all paths.
  using Owners = std::vector<int>;
  static constexpr int kNobody = -1;

  struct Blocks {
    int begin;
    int end;
  };

  static void join(Owners& ours, const Owners& theirs) {
    std::ranges::transform(ours, theirs, ours.begin(),
                           [](int one, int other) { return one == other ? one : kNobody; });
  }

  void follow(const Block& block, Owners& owners) {
    for (const Op& op : block) {
      if (op.code == Code::kIf) {
        Owners other = owners;
        follow(op.body, owners);
        follow(op.otherwise, other);
        join(owners, other);
      } else if (op.code == Code::kFor) {
        follow_loop(op, owners);
      } else if (op.code == Code::kFlip && op.result) {
        std::ranges::replace(owners, op.result->buffer, kNobody);
      } else {
        run(op, owners);
      }
    }
  }

  void follow_loop(const Op& loop, Owners& owners) {
    if (const std::optional<int64_t> extent = ir::as_const_int(loop.scalar)) {
      for (int n = 0; n < *extent; n++) {
        counters_[loop.name] = n;
        follow(loop.body, owners);
      }
      counters_.erase(loop.name);
      return;
    }
    for (Owners entry; entry != owners; join(owners, entry)) {
      entry = owners;
      follow(loop.body, owners);
    }
  }

  void run(const Op& op, Owners& owners) const {
    std::vector<Tile> read = op.operands;
    // The rest of the tile is kept, and so must be there already.
    if (op.code == Code::kLoad && op.result && !fills_tile(op.transfer, *op.result)) {
      read.push_back(*op.result);
    }
    for (const Tile& tile : read) {
      const auto [begin, end] = blocks_of(op, tile);
      if (std::count(owners.begin() + begin, owners.begin() + end, tile.buffer) != end - begin) {
        reject(name_of(op.code), " reads ", program_.buffers[tile.buffer].name,
               " before it is written, or after it is overwritten");
      }
    }
    std::vector<Tile> others = op.operands;
    for (const Tile& tile : op.written()) {
      const auto [begin, end] = blocks_of(op, tile);
      for (const Tile& other : others) {
        if (const Blocks theirs = blocks_of(op, other); begin < theirs.end && theirs.begin < end) {
          reject(name_of(op.code), " writes over one of its own operands");
        }
      }
      const bool is_scratch = op.scratch && tile.buffer == op.scratch->buffer;
      std::fill(owners.begin() + begin, owners.begin() + end, is_scratch ? kNobody : tile.buffer);
      others.push_back(tile);
    }
  }

  static bool fills_tile(const Transfer& transfer, const Tile& tile) {
    return ir::is_const(transfer.rows, tile.rows) && ir::is_const(transfer.columns, tile.columns);
  }

  Blocks blocks_of(const Op& op, const Tile& tile) const {
    const Buffer& buffer = program_.buffers.at(tile.buffer);
    const std::string what = name_of(op.code) + "'s tile in " + buffer.name;
    const std::optional<int64_t> offset = ir::as_const_int(
        ir::is_const(tile.offset) ? tile.offset
                                  : ir::simplify(ir::substitute(counters_, tile.offset)));
    if (!offset) reject(what, " is at ", tile.offset, ", which cannot be checked");
    if (*offset < 0 || *offset + tile.bytes() > buffer.bytes) reject(what, " lies outside it");
    if (buffer.address < 0 || buffer.end() > chip_.buffer_bytes) {
      reject(buffer.name, " ends at byte ", buffer.end(), "; the unified buffer of ", chip_.name,
             " has ", chip_.buffer_bytes);
    }
    const int begin = buffer.address + static_cast<int>(*offset);
    // Only these two take a column, which lies as one row does.
    const bool is_column =
        tile.columns == 1 && (op.code == Code::kRowExpand || op.code == Code::kRowMax);
    const int pitch = tile.rows == 1 || is_column ? 0 : tile.columns * tile.type.bytes();
    if (begin % kBlockBytes != 0 || pitch % kBlockBytes != 0) {
      reject(what, " has a row that is not aligned to ", kBlockBytes, " bytes");
    }
    if (tile.rows > kMostRows) reject(what, " has more than ", kMostRows, " rows");
    return {begin / kBlockBytes, (begin + tile.bytes()) / kBlockBytes};
  }

  const Program& program_;
  const Chip& chip_;
  std::map<std::string, Expr> counters_;
};

// The other checks follow only the half whose turn it is.
void check_double_buffers(const Program& program) {
  for (const Buffer& twice : program.buffers) {
    for (const Buffer& other : program.buffers) {
      if (twice.is_double && &other != &twice && other.address >= 0 &&
          other.address < twice.end() && twice.address < other.end()) {
        reject(other.name, " lies in ", twice.name);
      }
    }
  }
}

void check_flags(const Program& program, const Chip& chip) {
  Hazards at_end(program, chip);
  at_end.follow(program.body, [](const Hazards& hazards, const Block& block, size_t n) {
    if (const std::optional<Pipe> other = hazards.race_with(block[n])) {
      reject(name_of(block[n].code), " races with ", name_of(*other),
             ": no flag or barrier orders them");
    }
  });
  if (at_end.any_flag_is_set()) reject("a flag is still set when the kernel ends");
}

}  // namespace

void verify(const Program& program, const Chip& chip) {
  try {
    for_each_op(program.body, [&](const Op& op) { check_instruction(op, chip); });
    const ContentCheck contents(program, chip);
    check_double_buffers(program);
    check_flags(program, chip);
  } catch (const std::runtime_error& error) {
    reject(program.name, " is not a valid kernel: ", error.what());
  }
}

}  // namespace hq::gen::ascend
