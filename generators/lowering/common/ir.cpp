#include "lowering/common/ir.h"

#include <sstream>
#include <stdexcept>

#include "lowering/common/markers.h"

namespace hq::gen {
namespace {

Expr scalar_of(const Expr& expr) {
  const auto* broadcast = expr.as<ir::Broadcast>();
  return broadcast != nullptr ? broadcast->value : expr;
}

class Replacer : public ir::IRGraphMutator {
 public:
  explicit Replacer(const std::function<Expr(const Expr&)>& replacement)
      : replacement_(replacement) {}

  using IRGraphMutator::mutate;
  Expr mutate(const Expr& expr) override {
    if (const auto known = replaced_.find(expr); known != replaced_.end()) return known->second;
    Expr result = replacement_(expr);
    if (!result.defined()) result = IRGraphMutator::mutate(expr);
    return replaced_.emplace(expr, result).first->second;
  }

 private:
  const std::function<Expr(const Expr&)>& replacement_;
  std::map<Expr, Expr, Halide::ExprCompare> replaced_;
};

class StoreReplacer : public ir::IRMutator {
 public:
  explicit StoreReplacer(const std::function<Expr(const Expr&)>& replacement)
      : replacement_(replacement) {}

 private:
  using IRMutator::visit;
  ir::Stmt visit(const ir::Store* store) override {
    return with_value(*store, replace(store->value, replacement_));
  }

  const std::function<Expr(const Expr&)>& replacement_;
};

Expr first_uniform_condition(const Expr& value) {
  const ir::Call* choice = find_marker(value, kUniformSelect);
  return choice != nullptr ? scalar_of(choice->args[0]) : Expr();
}

Expr assuming(const Expr& condition, bool holds, const Expr& value) {
  return replace(value, [&](const Expr& part) {
    if (const auto both = as_with_by_product(part); both && ir::equal(both->wanted, condition)) {
      Expr own = assuming(condition, holds, both->value);
      if (!holds) return own;
      return also_store_if(own, both->inside, assuming(condition, true, both->by_product),
                           both->element);
    }
    const ir::Call* choice = as_marker(part, kUniformSelect);
    if (choice == nullptr || !ir::equal(scalar_of(choice->args[0]), condition)) return Expr();
    return assuming(condition, holds, choice->args[holds ? 1 : 2]);
  });
}

// Halide binds a value by a let only while nothing changes what it loads, so it may be inlined.
class StoreIsolator : public ir::IRMutator {
  using IRMutator::visit;

  ir::Stmt visit(const ir::LetStmt* let) override {
    const Expr value = expanded(let->value);
    if (value.type().is_scalar() && !first_uniform_condition(value).defined() &&
        !has_input_load(value)) {
      return ir::LetStmt::make(let->name, ir::common_subexpression_elimination(value),
                               mutate(let->body));
    }
    const ir::ScopedBinding<Expr> binding(inlined_, let->name, value);
    return mutate(let->body);
  }

  ir::Stmt visit(const ir::Store* store) override {
    return branch(*store, expanded(store->index), expanded(store->value));
  }

  ir::Stmt visit(const ir::IfThenElse* test) override {
    if (has_input_load(expanded(test->condition))) {
      refuse("a stage is skipped by a value of an input", test->condition);
    }
    return IRMutator::visit(test);
  }

  Expr visit(const ir::Variable* variable) override {
    const Expr* value = inlined_.find(variable->name);
    return value != nullptr ? *value : Expr(variable);
  }

  Expr expanded(const Expr& expr) { return ir::substitute_in_all_lets(mutate(expr)); }

  static ir::Stmt branch(const ir::Store& store, const Expr& index, const Expr& value) {
    const Expr condition = first_uniform_condition(value);
    if (!condition.defined()) return with_by_products(store, index, value);
    return ir::IfThenElse::make(condition, branch(store, index, assuming(condition, true, value)),
                                branch(store, index, assuming(condition, false, value)));
  }

  static ir::Stmt with_by_products(const ir::Store& store, const Expr& index, const Expr& value) {
    const std::optional<WithByProduct> both = as_with_by_product(value);
    if (!both) {
      return ir::Store::make(store.name, value, index, store.param, store.predicate,
                             store.alignment);
    }
    // A copy of the stage is read back from it, and not worked out again.
    const Expr stored = ir::graph_equal(both->by_product, both->value)
                            ? ir::Load::make(value.type(), store.name, index, {}, {},
                                             store.predicate, store.alignment)
                            : both->by_product;
    const ir::Load& element = *both->element;
    ir::Stmt by_product =
        ir::Store::make(element.name, store_if(both->inside, stored), element.index, element.param,
                        element.predicate, element.alignment);
    if (!ir::is_const_one(both->wanted))
      by_product = ir::IfThenElse::make(both->wanted, by_product);
    return ir::Block::make(with_by_products(store, index, both->value), by_product);
  }

  ir::Scope<Expr> inlined_;
};

}  // namespace

const ir::Call* as_marker(const Expr& expr, const char* name) {
  const auto* call = expr.as<ir::Call>();
  return call != nullptr && call->name == name ? call : nullptr;
}

const ir::Call* find_marker(const Expr& expr, const char* name) {
  const ir::Call* found = nullptr;
  replace(expr, [&](const Expr& part) {
    if (found == nullptr) found = as_marker(part, name);
    return found != nullptr ? part : Expr();
  });
  return found;
}

Expr with_result(const Expr& expr, const ir::Call& marker, const Expr& result) {
  return replace(expr, [&](const Expr& part) { return part.get() == &marker ? result : Expr(); });
}

std::optional<MaskedLoad> as_masked_load(const Expr& expr, const char* name) {
  const ir::Call* call = as_marker(expr, name);
  if (call == nullptr) return std::nullopt;
  const auto* load = call->args[1].as<ir::Load>();
  if (load == nullptr) refuse("load_if() needs an element of an input", expr);
  const Expr index = call->args.size() > 2 ? call->args[2] : load->index;
  if (!dense_base(index).defined()) refuse("a masked load must be dense", expr);
  return MaskedLoad{call->args[0], index, call->type, load};
}

std::optional<MaskedStore> as_masked_store(const ir::Store& store) {
  const ir::Call* call = as_marker(store.value, kStoreIf);
  if (call == nullptr) return std::nullopt;
  const Expr index = call->args.size() > 2 ? call->args[2] : store.index;
  if (!dense_base(index).defined()) refuse("a masked store must be dense", index);
  return MaskedStore{call->args[0], index, call->args[1]};
}

std::optional<WithByProduct> as_with_by_product(const Expr& expr) {
  const ir::Call* call = as_marker(expr, kAlsoStore);
  if (call == nullptr) return std::nullopt;
  const auto* element = call->args[3].as<ir::Load>();
  if (element == nullptr) refuse("also_store_if() needs an element of an input", expr);
  return WithByProduct{call->args[0], call->args[1], call->args[2], scalar_of(call->args[4]),
                       element};
}

Expr dense_base(const Expr& index) {
  if (index.type().is_scalar()) return index;
  const Expr simplified = index.as<ir::Ramp>() != nullptr ? index : ir::simplify(index);
  const auto* ramp = simplified.as<ir::Ramp>();
  return ramp != nullptr && ir::is_const_one(ramp->stride) ? ramp->base : Expr();
}

std::pair<Expr, int64_t> split_off_constant(const Expr& index) {
  if (const auto* widened = index.as<ir::Cast>();
      widened && widened->value.type() == Halide::Int(32)) {
    const auto [rest, constant] = split_off_constant(widened->value);
    return {Halide::cast(index.type(), rest), constant};
  }
  if (const auto* sum = index.as<ir::Add>()) {
    const auto [left, left_constant] = split_off_constant(sum->a);
    if (const auto constant = ir::as_const_int(sum->b)) return {left, left_constant + *constant};
    const auto [right, right_constant] = split_off_constant(sum->b);
    return {left + right, left_constant + right_constant};
  }
  if (const auto* product = index.as<ir::Mul>(); product && ir::as_const_int(product->b)) {
    const auto [rest, constant] = split_off_constant(product->a);
    return {rest * product->b, constant * ir::as_const_int(product->b).value_or(0)};
  }
  return {index, 0};
}

Expr lane_of(const Expr& vector, int lane) {
  if (vector.type().is_scalar()) return vector;
  return ir::substitute_in_all_lets(ir::extract_lane(vector, lane));
}

Expr replace(const Expr& expr, const std::function<Expr(const Expr&)>& replacement) {
  return Replacer(replacement).mutate(expr);
}

ir::Stmt replace_everywhere(const ir::Stmt& stmt,
                            const std::function<Expr(const Expr&)>& replacement) {
  return Replacer(replacement).mutate(stmt);
}

ir::Stmt replace_in_stores(const ir::Stmt& stmt,
                           const std::function<Expr(const Expr&)>& replacement) {
  return StoreReplacer(replacement).mutate(stmt);
}

bool has_input_load(const Expr& value, int least_lanes) {
  bool found = false;
  replace(value, [&](const Expr& part) {
    const auto* load = part.as<ir::Load>();
    found =
        found || (load != nullptr && load->param.defined() && load->type.lanes() >= least_lanes);
    return Expr();
  });
  return found;
}

ir::Stmt isolate_stores(const ir::Stmt& stmt) { return StoreIsolator().mutate(stmt); }

void refuse(const std::string& what, const Expr& where) {
  std::ostringstream message;
  message << what << ": " << ir::common_subexpression_elimination(where);
  throw std::runtime_error(message.str());
}

}  // namespace hq::gen
