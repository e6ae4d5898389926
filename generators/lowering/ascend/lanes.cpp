#include "lowering/ascend/lanes.h"

#include <utility>

#include "lowering/ascend/backend.h"
#include "lowering/common/ir.h"

namespace hq::gen::ascend {
namespace {

using ir::Call;

const std::string& name_of(const Expr& axis) { return axis.as<ir::Variable>()->name; }

bool changes(const Expr& expr, const Expr& axis) { return ir::expr_uses_var(expr, name_of(axis)); }

// Of the outermost operation alone.
bool suits_scalar_unit(const Expr& expr) {
  if (const auto* call = expr.as<Call>()) {
    return call->name == kCoreIndex || call->name == kCoreCount ||
           call->is_intrinsic({Call::bitwise_and, Call::bitwise_or, Call::bitwise_xor,
                               Call::shift_left, Call::shift_right, Call::count_leading_zeros});
  }
  if (const auto* cast = expr.as<ir::Cast>(); cast != nullptr && cast->value.type().is_float()) {
    return false;
  }
  const bool only_moves_bits = expr.as<ir::Variable>() != nullptr || ir::is_const(expr) ||
                               expr.as<ir::Select>() != nullptr ||
                               expr.as<ir::Reinterpret>() != nullptr;
  return expr.as<ir::Load>() == nullptr && (!expr.type().is_float() || only_moves_bits);
}

Expr raw_slope(const Expr& index, const Expr& axis) {
  const auto wide = [](const Expr& value) { return Halide::cast<int64_t>(value); };
  if (!changes(index, axis)) return wide(0);
  if (index.as<ir::Variable>() != nullptr) return wide(1);
  if (const auto* cast = index.as<ir::Cast>()) {
    return cast->type.can_represent(cast->value.type()) ? raw_slope(cast->value, axis) : Expr();
  }
  const auto sum = [&](const Expr& left, const Expr& right, int sign) {
    const Expr first = raw_slope(left, axis);
    const Expr second = raw_slope(right, axis);
    return first.defined() && second.defined() ? first + second * sign : Expr();
  };
  if (const auto* add = index.as<ir::Add>()) return sum(add->a, add->b, 1);
  if (const auto* sub = index.as<ir::Sub>()) return sum(sub->a, sub->b, -1);
  if (const auto* mul = index.as<ir::Mul>()) {
    const auto [moving, fixed] =
        changes(mul->a, axis) ? std::pair{mul->a, mul->b} : std::pair{mul->b, mul->a};
    const Expr inner = raw_slope(moving, axis);
    if (inner.defined() && !changes(fixed, axis)) return inner * wide(fixed);
  }
  return {};
}

// Perhaps negative, or beyond `extent`.
Expr prefix_length(const Expr& inside, const Expr& axis, int extent) {
  const auto length = [&](const Expr& part) { return prefix_length(part, axis, extent); };
  if (!changes(inside, axis)) return select(inside, extent, 0);
  if (const auto* both = inside.as<ir::And>()) return min(length(both->a), length(both->b));
  if (const auto* bound = inside.as<ir::LE>()) return length(bound->a < bound->b + 1);
  if (const auto* bound = inside.as<ir::LT>()) {
    if (const auto* larger = bound->a.as<ir::Max>()) {
      return length(larger->a < bound->b && larger->b < bound->b);
    }
    if (const auto* choice = bound->b.as<ir::Select>();
        choice != nullptr && changes(choice->condition, axis)) {
      const Expr otherwise = bound->a < choice->false_value;
      if (!changes(otherwise, axis)) {
        return max(length(choice->condition && bound->a < choice->true_value), length(otherwise));
      }
    }
    const Expr room = bound->b - bound->a;
    if (const Expr step = slope(room, axis); step.defined() && ir::is_const(step, -1)) {
      return Halide::cast<int>(at_lane(room, 0, 0));
    }
  }
  refuse("a mask must be a bound on the rows and on the columns of a tile", inside);
}

}  // namespace

Shape LaneAnalysis::shape_of(const Expr& expr, Shape whole) {
  const unsigned found = traits(expr);
  return {(found & kByRow) != 0 ? whole.rows : 1, (found & kByColumn) != 0 ? whole.columns : 1};
}

unsigned LaneAnalysis::traits(const Expr& expr) {
  if (const auto known = known_.find(expr); known != known_.end()) return known->second;
  unsigned own = suits_scalar_unit(expr) ? 0U : kNeedsTile;
  if (const auto* variable = expr.as<ir::Variable>()) {
    if (variable->name == name_of(kRow)) own = kByRow;
    if (variable->name == name_of(kColumn)) own = kByColumn;
  }
  const unsigned outer = std::exchange(found_, own);
  IRMutator::mutate(expr);
  return known_[expr] = std::exchange(found_, outer);
}

Expr LaneAnalysis::mutate(const Expr& expr) {
  const unsigned part = traits(expr);
  found_ |= part;
  return expr;
}

Expr at_lane(const Expr& expr, const Expr& row, const Expr& column) {
  return ir::graph_substitute(name_of(kRow), row,
                              ir::graph_substitute(name_of(kColumn), column, expr));
}

Expr slope(const Expr& index, const Expr& axis) {
  const Expr step = raw_slope(index, axis);
  if (!step.defined() || changes(step, kRow) || changes(step, kColumn)) return {};
  return ir::simplify(step);
}

Expr lanes_inside(const Expr& inside, const Expr& axis, int extent) {
  const Expr along = axis.same_as(kRow) ? at_lane(inside, kRow, 0) : at_lane(inside, 0, kColumn);
  return clamp(prefix_length(along, axis, extent), 0, extent);
}

}  // namespace hq::gen::ascend
