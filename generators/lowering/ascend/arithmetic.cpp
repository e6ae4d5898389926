#include "lowering/ascend/arithmetic.h"

#include <utility>

#include "lowering/common/markers.h"

namespace hq::gen::ascend {
namespace {

using Halide::cast;
using Halide::reinterpret;
using ir::Call;

const Type kUnsignedLane = Halide::UInt(32);

// A scalar as a lane holds it.
Expr in_lane(const Expr& scalar) {
  if (scalar.type().is_float()) return scalar;
  if (const auto bits = ir::as_const_uint(scalar)) return static_cast<int32_t>(*bits);
  return scalar.type() == kUnsignedLane ? reinterpret(kIntLane, scalar) : cast(kIntLane, scalar);
}

// The same value from operations that the chips have. Undefined if this is not such a call.
Expr in_simpler_terms(const Call& call) {
  if (call.is_strict_float_intrinsic()) return ir::unstrictify_float(&call);
  if (call.args.empty()) return {};
  const Expr& first = call.args[0];
  if (call.name == "is_nan_f32") return ir::NE::make(first, first);
  if (call.is_intrinsic(Call::abs) && first.type().is_float()) {
    return reinterpret(call.type, reinterpret(kIntLane, first) & kIntLane.max());
  }
  if (!first.type().is_int_or_uint()) return {};
  const Expr left = cast(kIntLane, first);
  const Expr right = cast(kIntLane, call.args.back());
  if (call.is_intrinsic(Call::bitwise_xor)) return cast(call.type, (left | right) - (left & right));
  if (call.is_intrinsic(Call::bitwise_not)) return cast(call.type, -1 - left);
  if (call.is_intrinsic(Call::saturating_sub) && call.type.is_uint() && call.type.bits() < 32) {
    return cast(call.type, max(left - right, 0));
  }
  if (call.is_intrinsic(Call::rounding_halving_add) && call.type.bits() < 32) {
    return cast(call.type, (left + right + 1) / 2);
  }
  return {};
}

}  // namespace

Tile Arithmetic::compute(const Expr& expr, Shape shape) {
  const Type type = expr.type();
  if (type.is_vector()) refuse("Ascend schedules use tile loops, not vectorize()", expr);
  if (type.is_float() ? type != kFloatLane : type.bits() > 32) {
    refuse("a tile cannot hold values of type " + Halide::type_to_c_type(type, false), expr);
  }
  if (lanes_.is_scalar(expr)) return fill(expr, shape);
  const Shape from = shape_of(expr);
  if (from == shape) return own(expr);
  if (type.is_bool()) {
    const Tile ones = compute(ir::Select::make(expr, 1, 0), shape);
    return builder_.compare(Code::kEqual, ones, fill(1, shape));
  }
  const Tile source = own(expr).shaped(from.rows, from.columns);
  if (from.columns > 1) {
    return builder_.compute(Code::kColumnExpand, source.type, shape.rows, shape.columns, {source});
  }
  return builder_.compute(Code::kRowExpand, source.type, from.rows, shape.count() / from.rows,
                          {source});
}

void Arithmetic::branch(const Expr& condition, const std::function<void()>& if_true,
                        const std::function<void()>& if_false) {
  if (!lanes_.is_scalar(condition)) refuse("a branch needs a scalar condition", condition);
  const auto forgetting = [this, before = computed_](const std::function<void()>& build) {
    if (build) build();
    computed_ = before;
  };
  builder_.branch(condition, [&] { forgetting(if_true); }, [&] { forgetting(if_false); });
}

Tile Arithmetic::own(const Expr& expr) {
  if (const auto known = computed_.find(expr); known != computed_.end()) return known->second;
  Tile tile = lower(expr);
  computed_.emplace(expr, tile);
  return tile;
}

Tile Arithmetic::lower(const Expr& expr) {
  using enum Code;
  const Shape shape = shape_of(expr);
  const auto part = [&](const Expr& operand) { return compute(operand, shape); };
  const auto power_of_two = [&](const Expr& operand) {
    return expr.type().is_float() ? std::nullopt : ir::is_const_power_of_two_integer(operand);
  };

  if (expr.as<ir::Variable>() != nullptr) {
    const Expr lane = ir::Variable::make(kIntLane, kLane);
    return builder_.compute(kGather, kIntLane, 1, shape.count(), {}, lane);
  }
  if (const auto* load = expr.as<ir::Load>()) {
    if (!memory_.is_stage(load->name)) refuse("a tensor must be read through load_if()", expr);
    return memory_.read(load->name, load->index, shape);
  }
  if (const auto* op = expr.as<Call>()) return lower_call(expr, *op);
  if (const auto* op = expr.as<ir::Cast>()) return lower_cast(expr, op->value);
  if (const auto* op = expr.as<ir::Reinterpret>()) {
    if (op->type.bits() < 32) return lower_cast(expr, op->value);
    return part(op->value).as(lane_type(op->type));
  }

  if (const auto* op = expr.as<ir::Add>()) {
    const Tile sum = binary(kAdd, expr, op->a, op->b);
    return wrap(sum, op->type, range_of(op->a) + range_of(op->b));
  }
  if (const auto* op = expr.as<ir::Sub>()) {
    const Tile difference = binary(kSub, expr, op->a, op->b);
    return wrap(difference, op->type, range_of(op->a) - range_of(op->b));
  }
  if (const auto* op = expr.as<ir::Mul>()) {
    const std::optional<int> bits = power_of_two(op->b);
    const Tile product =
        bits ? shift(kShiftLeft, expr, op->a, *bits) : binary(kMul, expr, op->a, op->b);
    return wrap(product, op->type, range_of(op->a) * range_of(op->b));
  }
  if (const auto* op = expr.as<ir::Div>()) {
    if (op->type.is_float()) return binary(kDiv, expr, op->a, op->b);
    if (const auto bits = power_of_two(op->b)) return shift(kShiftRight, expr, op->a, *bits);
    refuse("a tile of integers can be divided only by a constant power of two", expr);
  }
  if (const auto* op = expr.as<ir::Mod>(); op != nullptr && power_of_two(op->b)) {
    return binary(kAnd, expr, op->a, ir::simplify(op->b - 1));
  }
  if (expr.type() != kUnsignedLane) {
    if (const auto* op = expr.as<ir::Min>()) return binary(kMin, expr, op->a, op->b);
    if (const auto* op = expr.as<ir::Max>()) return binary(kMax, expr, op->a, op->b);
  }

  if (const auto* op = expr.as<ir::EQ>()) return compare(kEqual, expr, op->a, op->b);
  if (const auto* op = expr.as<ir::NE>()) return compare(kNotEqual, expr, op->a, op->b);
  if (const auto* op = expr.as<ir::LT>()) return compare(kLess, expr, op->a, op->b);
  if (const auto* op = expr.as<ir::LE>()) return compare(kLessOrEqual, expr, op->a, op->b);
  if (const auto* op = expr.as<ir::Not>()) return builder_.invert_mask(part(op->a));
  if (const auto* op = expr.as<ir::And>()) return binary(kAnd, expr, op->a, op->b);
  if (const auto* op = expr.as<ir::Or>()) return binary(kOr, expr, op->a, op->b);
  if (const auto* op = expr.as<ir::Select>()) {
    if (op->type.is_bool()) {
      return part((op->condition && op->true_value) || (!op->condition && op->false_value));
    }
    // A scalar is spread last, so that it does not take up room while the other side is computed.
    if (lanes_.is_scalar(op->true_value) && !lanes_.is_scalar(op->false_value))
      own(op->false_value);
    return builder_.compute(kSelect,
                            {part(op->condition), part(op->true_value), part(op->false_value)});
  }
  refuse("no tile instruction computes this", expr);
}

Tile Arithmetic::lower_cast(const Expr& expr, const Expr& value) {
  const Type from = value.type();
  const Type to = expr.type();
  const Shape shape = shape_of(expr);
  if (from.is_bool()) return compute(select(value, ir::make_one(to), ir::make_zero(to)), shape);
  if (from.is_float() || to.is_bool() || (to.is_float() && from == kUnsignedLane)) {
    refuse("no tile instruction makes this cast", expr);
  }
  const Tile tile = compute(value, shape);
  return to.is_float() ? builder_.convert(kFloatLane, tile) : wrap(tile, to, range_of(value));
}

Tile Arithmetic::lower_call(const Expr& expr, const Call& call) {
  const Shape shape = shape_of(expr);
  if (const std::optional<MaskedLoad> input = as_masked_load(expr)) {
    return memory_.load(*input, shape);
  }
  if (const std::optional<MaskedLoad> input = as_masked_load(expr, kLoadNibbleIf)) {
    return memory_.load_nibbles(*input, shape);
  }
  if (call.name == kUniformSelect) {
    const Tile result = builder_.program().new_tile(lane_type(call.type), 1, shape.count());
    const auto take = [&](const Expr& side) {
      builder_.add({Code::kMove, result, {compute(side, shape)}});
    };
    branch(call.args[0], [&] { take(call.args[1]); }, [&] { take(call.args[2]); });
    return result;
  }
  if (call.name == "sqrt_f32") return builder_.compute(Code::kSqrt, {compute(call.args[0], shape)});
  if (call.is_intrinsic({Call::bitwise_and, Call::bitwise_or})) {
    const Code code = call.is_intrinsic(Call::bitwise_and) ? Code::kAnd : Code::kOr;
    Tile tile = binary(code, expr, call.args[0], call.args[1]);
    // Halide knows no bounds for these, which would cost a wrap() after most of what follows.
    const ir::ConstantInterval left = range_of(call.args[0]);
    const ir::ConstantInterval right = range_of(call.args[1]);
    if (left >= 0 && right >= 0 && left.is_bounded() && right.is_bounded()) {
      const int64_t most =
          code == Code::kAnd ? std::min(left.max, right.max) : left.max + right.max;
      if (call.type.can_represent(most)) ranges_[expr] = {0, most};
    }
    return tile;
  }
  if (call.is_intrinsic(Call::abs) && call.args[0].type().is_int()) {
    const Tile lanes = compute(call.args[0], shape);
    return builder_.compute(Code::kMax, {lanes, builder_.compute(Code::kMul, {lanes}, -1)});
  }
  const Expr simpler = in_simpler_terms(call);
  if (!simpler.defined()) refuse("no tile instruction computes " + call.name, expr);
  Tile tile = compute(simpler, shape);
  ranges_[expr] = range_of(simpler);
  return tile;
}

Tile Arithmetic::fill(const Expr& scalar, Shape shape) {
  if (!scalar.type().is_bool()) return builder_.fill(shape.count(), in_lane(scalar));
  const int bytes = mask_bytes(shape.count());
  return builder_.fill((bytes + 3) / 4, select(scalar, -1, 0)).as(kMaskByte).shaped(1, bytes);
}

Tile Arithmetic::binary(Code code, const Expr& expr, Expr left, Expr right) {
  using enum Code;
  const Shape shape = shape_of(expr);
  const bool takes_scalar = code == kAdd || code == kMul || code == kMin || code == kMax;
  if (takes_scalar && lanes_.is_scalar(left)) std::swap(left, right);
  if (takes_scalar && lanes_.is_scalar(right)) {
    return builder_.compute(code, {compute(left, shape)}, in_lane(right));
  }
  if (!lanes_.is_scalar(right) && shape_of(left) != shape) own(right);
  const std::vector<Tile> operands{compute(left, shape), compute(right, shape)};
  if (expr.type().is_bool()) return builder_.combine_masks(code, operands[0], operands[1]);
  return builder_.compute(code, operands);
}

Tile Arithmetic::compare(Code code, const Expr& expr, const Expr& left, const Expr& right) {
  if (left.type().is_bool()) refuse("no tile instruction compares masks", expr);
  // Flipping the top bit turns the order of unsigned numbers into that of signed ones.
  const bool flips = left.type() == kUnsignedLane && code >= Code::kLess;
  const auto operand = [&](const Expr& side) {
    const Expr flipped = flips ? side + Expr(0x80000000U) : side;
    return compute(ir::is_const(side) ? ir::simplify(flipped) : flipped, shape_of(expr));
  };
  const Tile first = operand(left);
  return builder_.compare(code, first, operand(right));
}

Tile Arithmetic::shift(Code code, const Expr& expr, const Expr& value, int bits) {
  const Tile tile = compute(value, shape_of(expr));
  const bool is_logical = code == Code::kShiftRight && value.type() == kUnsignedLane;
  return builder_.compute(code, {tile.as(is_logical ? kUnsignedLane : kIntLane)}, bits)
      .as(kIntLane);
}

// Brings lanes whose values lie in `range` back into a narrow type, as its overflow would.
Tile Arithmetic::wrap(const Tile& tile, Type type, const ir::ConstantInterval& range) {
  if (type.bits() == 32 || type.can_represent(range)) return tile;
  const int spare = 32 - type.bits();
  const Tile high = builder_.compute(Code::kShiftLeft, {tile}, spare);
  return builder_.compute(Code::kShiftRight, {high.as(type.with_bits(32))}, spare).as(kIntLane);
}

ir::ConstantInterval Arithmetic::range_of(const Expr& expr) {
  if (expr.type().is_float()) return {};
  return ir::constant_integer_bounds(expr, ir::Scope<ir::ConstantInterval>::empty_scope(),
                                     &ranges_);
}

}  // namespace hq::gen::ascend
