// Small tools on lowered Halide IR that every back end shares.
#pragma once

#include <Halide.h>

#include <functional>
#include <optional>
#include <ranges>
#include <string>
#include <utility>
#include <vector>

#include "lowering/common/markers.h"

namespace hq::gen {

using Halide::Expr;
namespace ir = Halide::Internal;

// A load_if() or a store_if(), taken apart. `load` only names the buffer.
struct MaskedLoad {
  Expr inside;
  Expr index;
  Halide::Type type;
  const ir::Load* load;
};

struct MaskedStore {
  Expr inside;
  Expr index;
  Expr value;
};

// An also_store_if(), taken apart.
struct WithByProduct {
  Expr value;
  Expr inside;
  Expr by_product;
  Expr wanted;
  const ir::Load* element;
};

const ir::Call* as_marker(const Expr& expr, const char* name);
// One such marker anywhere in `expr`, or NULL.
const ir::Call* find_marker(const Expr& expr, const char* name);
// `expr` with `result` in the place of that.
Expr with_result(const Expr& expr, const ir::Call& marker, const Expr& result);
std::optional<MaskedLoad> as_masked_load(const Expr& expr, const char* name = kLoadIf);
std::optional<MaskedStore> as_masked_store(const ir::Store& store);
std::optional<WithByProduct> as_with_by_product(const Expr& expr);

// The first index of an access to consecutive elements; undefined for any other vector.
Expr dense_base(const Expr& index);

// An index as a variable part and a constant. A thread's unrolled accesses then share one address.
std::pair<Expr, int64_t> split_off_constant(const Expr& index);

// A select that computes only the chosen side.
inline Expr either(const Expr& condition, const Expr& if_true, const Expr& if_false) {
  return ir::Call::make(if_true.type(), ir::Call::if_then_else, {condition, if_true, if_false},
                        ir::Call::PureIntrinsic);
}

inline ir::Stmt with_value(const ir::Store& store, const Expr& value) {
  if (value.same_as(store.value)) return &store;
  return ir::Store::make(store.name, value, store.index, store.param, store.predicate,
                         store.alignment);
}

// One lane of an index or a condition.
Expr lane_of(const Expr& vector, int lane);

// Replaces each part of `expr` for which `replacement` returns something, and visits shared parts
// only once.
Expr replace(const Expr& expr, const std::function<Expr(const Expr&)>& replacement);

// The same anywhere in a statement.
ir::Stmt replace_everywhere(const ir::Stmt& stmt,
                            const std::function<Expr(const Expr&)>& replacement);

// The same in the value of each store.
ir::Stmt replace_in_stores(const ir::Stmt& stmt,
                           const std::function<Expr(const Expr&)>& replacement);

// Masked, or lifted out of its mask because several masks share it.
bool has_input_load(const Expr& value, int least_lanes = 1);

// Makes each store stand alone, for the back ends to rewrite: no vector is bound by a let, each
// uniform_select() has become a branch around its store, and each also_store_if() a store of its
// own.
ir::Stmt isolate_stores(const ir::Stmt& stmt);

inline Expr variable(const std::string& name) { return ir::Variable::make(Halide::Int(32), name); }

// `loop` with another body.
inline ir::Stmt with_body(const ir::For& loop, const ir::Stmt& body) {
  return ir::For::make(loop.name, loop.min, loop.extent, loop.for_type, loop.partition_policy,
                       loop.device_api, body);
}

using Lets = std::vector<std::pair<std::string, Expr>>;

inline ir::Stmt with_lets(const Lets& lets, ir::Stmt body) {
  for (const auto& [name, value] : std::views::reverse(lets)) {
    body = ir::LetStmt::make(name, value, body);
  }
  return body;
}

// The statement inside some lets, which are added to `lets`.
inline ir::Stmt inside_lets(ir::Stmt stmt, Lets& lets) {
  while (const auto* let = stmt.as<ir::LetStmt>()) {
    lets.emplace_back(let->name, let->value);
    stmt = ir::Stmt(let->body);
  }
  return stmt;
}

// Generation stops with this message.
[[noreturn]] void refuse(const std::string& what, const Expr& where);

}  // namespace hq::gen
