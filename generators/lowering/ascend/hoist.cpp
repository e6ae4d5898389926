// A value that leaves a loop keeps its memory all through it. So the small ones always leave, and
// as many large ones as fit, from the innermost loops on.
#include <algorithm>
#include <set>

#include "lowering/ascend/passes.h"
#include "lowering/common/ir.h"

namespace hq::gen::ascend {
namespace {

constexpr int kSmallBytes = 512;

bool is_like(const Tile& one, const Tile& other) {
  return one.type == other.type && one.rows == other.rows && one.columns == other.columns &&
         ir::equal(one.offset, other.offset);
}

bool computes_the_same(const Op& one, const Op& other) {
  const auto is_same = [](const Tile& left, const Tile& right) {
    return left.buffer == right.buffer && is_like(left, right);
  };
  return one.code == other.code && one.result && other.result &&
         is_like(*one.result, *other.result) &&
         std::ranges::equal(one.operands, other.operands, is_same) &&
         one.scalar.defined() == other.scalar.defined() &&
         (!one.scalar.defined() || ir::equal(one.scalar, other.scalar));
}

class Hoisting {
 public:
  Hoisting(Program& program, size_t most_large)
      : program_(program), most_large_(most_large), writes_(writes_in(program.body)) {
    visit(program.body);
    for_each_op(program.body, [&](Op& op) { rename(op); });
  }

  size_t large_count() const { return large_.size(); }

 private:
  // What a loop changes, and what has left it.
  struct Loop {
    Uses writes;
    ir::Scope<> names;
    Block before;
  };

  void visit(Block& block) {
    for (size_t n = 0; n < block.size(); n++) {
      visit(block[n].body);
      visit(block[n].otherwise);
      if (block[n].code != Code::kFor) continue;
      Loop loop;
      loop.writes = writes_in(block[n].body);
      loop.names.push(block[n].name);
      lift(block[n].body, loop);
      block.insert(block.begin() + static_cast<ptrdiff_t>(n), loop.before.begin(),
                   loop.before.end());
      n += loop.before.size();
    }
  }

  // Also out of branches: an instruction on tiles does no harm where it is not needed.
  void lift(Block& block, Loop& loop) {
    Block kept;
    for (Op& op : block) {
      if (op.code == Code::kLet) loop.names.push(op.name);
      if (op.code == Code::kIf) {
        lift(op.body, loop);
        lift(op.otherwise, loop);
      }
      rename(op);
      if (!op.result || !is_invariant(op, *op.result, loop) || !leaves(op, *op.result, loop)) {
        kept.push_back(std::move(op));
      }
    }
    block = std::move(kept);
  }

  bool is_invariant(const Op& op, const Tile& result, const Loop& loop) const {
    const auto changes = [&](const Expr& expr) {
      return expr.defined() && ir::expr_uses_vars(expr, loop.names);
    };
    const auto is_fixed = [&](const Tile& tile) {
      return !loop.writes.contains(tile.buffer) && !changes(tile.offset);
    };
    const Buffer& buffer = program_.buffers[result.buffer];
    return !buffer.is_double && buffer.bytes == result.bytes() && writes_.at(result.buffer) == 1 &&
           !changes(op.scalar) && std::ranges::all_of(op.operands, is_fixed);
  }

  bool leaves(const Op& op, const Tile& result, Loop& loop) {
    const auto same = std::ranges::find_if(
        loop.before, [&](const Op& earlier) { return computes_the_same(earlier, op); });
    if (same != loop.before.end()) {
      replaced_[result.buffer] = same->result.value_or(result).buffer;
    } else {
      if (result.bytes() > kSmallBytes && !large_.contains(result.buffer)) {
        if (large_.size() == most_large_) return false;
        large_.insert(result.buffer);
      }
      loop.before.push_back(op);
    }
    loop.writes.erase(result.buffer);
    return true;
  }

  void rename(Op& op) const {
    for (Tile& tile : op.operands) {
      while (replaced_.contains(tile.buffer)) tile.buffer = replaced_.at(tile.buffer);
    }
  }

  Program& program_;
  size_t most_large_;
  Uses writes_;
  std::set<int> large_;
  std::map<int, int> replaced_;
};

}  // namespace

void hoist_invariants(Program& program, const Chip& chip) {
  for (size_t most_large = SIZE_MAX;;) {
    Program trial = program;
    const size_t large = Hoisting(trial, most_large).large_count();
    place(trial);
    if (large == 0 || trial.bytes_in_use() <= chip.buffer_bytes) {
      program = std::move(trial);
      return;
    }
    most_large = large - 1;
  }
}

}  // namespace hq::gen::ascend
