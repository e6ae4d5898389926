// Halide's statements as tile IR. Scalar control is kept, and each nest of tile loops becomes a
// straight run of instructions.
#include <algorithm>

#include "lowering/ascend/arithmetic.h"
#include "lowering/ascend/backend.h"
#include "lowering/ascend/passes.h"
#include "lowering/common/markers.h"

namespace hq::gen::ascend {
namespace {

using ir::Stmt;
using Bindings = std::map<std::string, Expr>;

[[noreturn]] void refuse_statement(const std::string& what, const Stmt& stmt) {
  std::ostringstream text;
  text << stmt;
  throw std::runtime_error(what + ": " + text.str().substr(0, text.str().find('\n')));
}

bool is_named(const ir::For& loop, const std::string& name) {
  return loop.name.ends_with("." + name) || loop.name.ends_with("." + name + ".rebased");
}

bool is_tile_loop(const Stmt& stmt) {
  const auto* loop = stmt.as<ir::For>();
  return loop != nullptr && (is_named(*loop, kRowLoop) || is_named(*loop, kColumnLoop));
}

// The result shares the nodes of the lets' values, so it grows no larger.
Expr without_lets(const Expr& expr, const Bindings& lets) {
  return replace(ir::substitute_in_all_lets(expr), [&](const Expr& part) {
    const auto* variable = part.as<ir::Variable>();
    return variable != nullptr && lets.contains(variable->name) ? lets.at(variable->name) : Expr();
  });
}

struct Assignment {
  std::string buffer;
  Expr index;
  Expr value;
};

// Tile loops and the stores inside them, in terms of kRow and kColumn. Several stores are the parts
// of one tuple, and so all their values come before the first of them.
class Nest {
 public:
  Nest(const Stmt& stmt, Bindings lets) : lets_(std::move(lets)) { collect(stmt, false); }

  Shape shape;
  std::vector<Assignment> assignments;

 private:
  void collect(const Stmt& stmt, bool has_siblings) {
    if (const auto* let = stmt.as<ir::LetStmt>()) {
      lets_[let->name] = without_lets(let->value, lets_);
      collect(let->body, has_siblings);
    } else if (const auto* block = stmt.as<ir::Block>()) {
      collect(block->first, true);
      collect(block->rest, true);
    } else if (const auto* store = stmt.as<ir::Store>()) {
      if (!ir::is_const_one(store->predicate)) refuse_statement("a store has a predicate", stmt);
      add(store->name, without_lets(store->index, lets_), without_lets(store->value, lets_));
    } else if (is_tile_loop(stmt) && !has_siblings) {
      const ir::For& loop = *stmt.as<ir::For>();
      const bool is_row = is_named(loop, kRowLoop);
      int& extent = is_row ? shape.rows : shape.columns;
      if (extent != 1) refuse_statement("a tile has two loops along one axis", stmt);
      extent = static_cast<int>(ir::as_const_int(loop.extent).value_or(0));
      if (extent < 1) refuse_statement("a tile loop must have a constant extent", stmt);
      const Expr& lane = is_row ? kRow : kColumn;
      lets_[loop.name] = ir::is_const_zero(loop.min) ? lane : without_lets(loop.min, lets_) + lane;
      collect(loop.body, false);
    } else {
      refuse_statement("tile loops may hold only the stores of one stage", stmt);
    }
  }

  void add(const std::string& buffer, const Expr& index, const Expr& value) {
    const std::optional<WithByProduct> both = as_with_by_product(value);
    if (!both) return assignments.push_back({buffer, index, value});
    add(buffer, index, both->value);
    add(both->element->name, both->element->index,
        store_if(both->inside && both->wanted, both->by_product));
  }

  Bindings lets_;
};

class NestLowering {
 public:
  NestLowering(Builder& builder, Memory& memory, Shape shape)
      : builder_(builder), memory_(memory), shape_(shape), arithmetic_(builder, memory, shape) {}

  void lower(const std::vector<Assignment>& assignments) {
    std::vector<std::pair<Tile, Tile>> moves;
    for (const auto& [buffer, index, value] : assignments) {
      if (!memory_.is_stage(buffer)) {
        store(buffer, index, value);
        continue;
      }
      const Shape kept = arithmetic_.shape_of(index);
      Tile tile = kept == shape_ ? arithmetic_.compute(value, kept) : reduce(buffer, value, kept);
      const auto is_overwritten = [&](const auto& move) {
        return move.first.buffer == tile.buffer;
      };
      if (std::ranges::any_of(moves, is_overwritten)) tile = builder_.compute(Code::kMove, {tile});
      moves.emplace_back(memory_.view(buffer, index, kept), tile);
    }
    for (const auto& [to, from] : moves) {
      builder_.move(to, from, moves.size() > 1 ? builder_.block().size() : first_op_);
    }
    memory_.forget();
  }

 private:
  // All the lanes along one axis update the same element.
  Tile reduce(const std::string& stage, const Expr& update, Shape kept) {
    const auto is_total = [&](const Expr& side) {
      const auto* load = side.as<ir::Load>();
      return load != nullptr && load->name == stage;
    };
    const auto* call = update.as<ir::Call>();
    const Expr plain =
        call != nullptr && call->is_strict_float_intrinsic() ? ir::unstrictify_float(call) : update;
    const auto* largest = plain.as<ir::Max>();
    const bool along_rows = kept == Shape{shape_.rows, 1};
    if (largest == nullptr || is_total(largest->a) == is_total(largest->b) ||
        (along_rows ? !update.type().is_float() : kept.columns == 1 || !update.type().is_int())) {
      refuse("a tile's reductions are maxima, of floats along rows and of integers down columns",
             update);
    }
    const auto [total, candidate] = is_total(largest->a) ? std::pair{largest->a, largest->b}
                                                         : std::pair{largest->b, largest->a};
    const Tile lanes = arithmetic_.compute(candidate, shape_).shaped(shape_.rows, shape_.columns);
    const Tile reduced = along_rows
                             ? builder_.compute(Code::kRowMax, kFloatLane, kept.rows, 1, {lanes})
                             : column_maximum(lanes);
    return builder_.compute(Code::kMax, {arithmetic_.compute(total, kept), reduced});
  }

  // Folds the rows in half until one is left. Huawei's simulation has no TCOLMAX of integers.
  Tile column_maximum(const Tile& tile) {
    if (tile.rows == 1) return tile;
    const int rows = (tile.rows + 1) / 2;
    const Tile upper = tile.shaped(1, rows * tile.columns);
    Tile lower = upper;
    lower.offset = ir::simplify(tile.offset + (tile.count() - lower.count()) * tile.type.bytes());
    return column_maximum(builder_.compute(Code::kMax, {upper, lower}).shaped(rows, tile.columns));
  }

  void store(const std::string& tensor, const Expr& own_index, const Expr& value) {
    if (const ir::Call* choice = as_marker(value, kUniformSelect)) {
      arithmetic_.branch(
          choice->args[0], [&] { store(tensor, own_index, choice->args[1]); },
          [&] { store(tensor, own_index, choice->args[2]); });
      return;
    }
    const ir::Call* nibbles = as_marker(value, kStoreNibbleIf);
    const ir::Call* masked = nibbles != nullptr ? nibbles : as_marker(value, kStoreIf);
    if (masked == nullptr) refuse("a tensor must be written through store_if()", value);
    const Expr& index = masked->args.size() > 2 ? masked->args[2] : own_index;
    const Expr& stored = masked->args[1];
    const Transfer part = memory_.region(tensor, masked->args[0], index, shape_);
    arithmetic_.branch(part.rows > 0 && part.columns > 0, [&] {
      const Tile tile = arithmetic_.compute(stored, shape_);
      if (nibbles != nullptr) {
        memory_.store_nibbles(part, index, tile, shape_);
      } else {
        memory_.store(part, index, stored.type(), tile, shape_);
      }
    });
  }

  Builder& builder_;
  Memory& memory_;
  Shape shape_;
  Arithmetic arithmetic_;
  size_t first_op_ = builder_.block().size();
};

class StatementLowering {
 public:
  StatementLowering(Program& program, const std::vector<ir::LoweredArgument>& arguments)
      : builder_(program), memory_(builder_), arguments_(arguments) {}

  void lower_kernel(const Stmt& body) {
    lower(body);
    memory_.close();
  }

 private:
  void lower(const Stmt& stmt) {
    if (!stmt.defined() || stmt.as<ir::Free>() != nullptr || ir::is_no_op(stmt)) return;
    if (is_tile_loop(stmt) || stmt.as<ir::Store>() != nullptr) {
      lower_nest(stmt);
    } else if (const auto* let = stmt.as<ir::LetStmt>()) {
      lower_let(*let);
    } else if (const auto* loop = stmt.as<ir::For>()) {
      lower_loop(*loop);
    } else if (const auto* block = stmt.as<ir::Block>()) {
      lower(block->first);
      lower(block->rest);
    } else if (const auto* stage = stmt.as<ir::ProducerConsumer>()) {
      lower(stage->body);
    } else if (const auto* allocation = stmt.as<ir::Allocate>()) {
      memory_.allocate(*allocation);
      lower(allocation->body);
    } else if (const auto* choice = stmt.as<ir::IfThenElse>()) {
      builder_.branch(
          scalar(choice->condition), [&] { lower(choice->then_case); },
          [&] { lower(choice->else_case); });
    } else {
      refuse_statement("an Ascend kernel cannot hold this statement", stmt);
    }
  }

  Expr scalar(const Expr& expr) {
    Expr whole = without_lets(expr, tile_values_);
    if (!lanes_.is_scalar(whole)) refuse("control must not depend on the values of a tile", whole);
    return whole;
  }

  void lower_nest(const Stmt& stmt) {
    Nest nest(stmt, tile_values_);
    for (Assignment& each : nest.assignments) {
      each.value = memory_.simplify_indices(each.value, nest.shape);
    }
    // Single values are for a block's statistics. Elements one by one would be a missing schedule.
    if (nest.shape.count() == 1 && is_in_element_loop_) {
      refuse_statement("a stage is computed an element at a time, with no tile loops", stmt);
    }
    NestLowering(builder_, memory_, nest.shape).lower(nest.assignments);
  }

  void lower_loop(const ir::For& loop) {
    if (loop.for_type != ir::ForType::Serial) {
      refuse_statement("a loop must be serial, parallel or a tile loop", Stmt(&loop));
    }
    if (!ir::is_const_zero(loop.min)) refuse_statement("a loop must start at 0", Stmt(&loop));
    const bool outer = std::exchange(is_in_element_loop_, loop.name != kTaskLoop);
    Op op{.code = Code::kFor, .scalar = scalar(loop.extent), .name = loop.name};
    memory_.count_to(loop.name, loop.extent);
    op.body = builder_.nested([&] { lower(loop.body); });
    builder_.add(std::move(op));
    is_in_element_loop_ = outer;
  }

  void lower_let(const ir::LetStmt& let) {
    const Expr value = without_lets(let.value, tile_values_);
    if (const auto* call = value.as<ir::Call>();
        call != nullptr && call->name.starts_with("_halide_buffer_")) {
      add_parameter(let.name, *call);
    } else if (lanes_.is_scalar(value) || let.name == kRowsInUse) {
      builder_.add({.code = Code::kLet, .scalar = value, .name = let.name});
      if (let.name != kRowsInUse) memory_.define(let.name, value);
    } else if (reads_memory(value)) {
      lower_nest(Stmt(&let));
      return;
    } else {
      tile_values_[let.name] = value;
    }
    lower(let.body);
  }

  static bool reads_memory(const Expr& value) {
    bool found = false;
    replace(value, [&](const Expr& part) {
      found = found || part.as<ir::Load>() != nullptr;
      return Expr();
    });
    return found;
  }

  // The runtime fills in only a buffer's address and strides.
  void add_parameter(const std::string& name, const ir::Call& field) {
    const auto* buffer = field.args.at(0).as<ir::Variable>();
    const auto argument = std::ranges::find_if(arguments_, [&](const ir::LoweredArgument& other) {
      return buffer != nullptr && other.name + ".buffer" == buffer->name;
    });
    const bool is_stride = field.name == ir::Call::buffer_get_stride;
    if (argument == arguments_.end() || (!is_stride && field.name != ir::Call::buffer_get_host)) {
      refuse("a kernel knows only the address and the strides of a tensor", Expr(&field));
    }
    builder_.program().parameters.push_back(
        {is_stride ? Parameter::Kind::kStride : Parameter::Kind::kTensor, name, field.type,
         static_cast<int>(argument - arguments_.begin()),
         is_stride ? static_cast<int>(ir::as_const_int(field.args.at(1)).value_or(0)) : 0});
  }

  Builder builder_;
  Memory memory_;
  const std::vector<ir::LoweredArgument>& arguments_;
  LaneAnalysis lanes_;
  Bindings tile_values_;  // Halide has lifted these out of their loops, but they are not scalars.
  bool is_in_element_loop_ = false;
};

}  // namespace

Program lower_to_tiles(const ir::LoweredFunc& function) {
  Program program;
  program.name = function.name;
  for (int n = 0; n < std::ssize(function.args); n++) {
    const ir::LoweredArgument& argument = function.args[n];
    if (argument.is_scalar() && !argument.type.is_handle()) {
      program.parameters.push_back({Parameter::Kind::kScalar, argument.name, argument.type, n});
    }
  }
  StatementLowering(program, function.args).lower_kernel(function.body);
  return program;
}

}  // namespace hq::gen::ascend
