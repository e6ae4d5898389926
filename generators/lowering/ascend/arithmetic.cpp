#include "lowering/ascend/arithmetic.h"

#include <utility>

#include "lowering/common/markers.h"
#include "numerics/bits.h"

namespace hq::gen::ascend {
namespace {

using ir::Call;

// A scalar as a lane holds it.
Expr in_lane(const Expr& scalar) {
  const Type lane = lane_type(scalar.type());
  const Expr held =
      scalar.type().bits() == lane.bits() ? reinterpret(lane, scalar) : cast(lane, scalar);
  return scalar.type() == lane ? scalar : ir::simplify(held);
}

// Flipping the top bit turns the order of unsigned numbers into that of signed ones.
Expr flipped(const Expr& value) {
  const Type type = value.type();
  const Expr result = reinterpret(Halide::Int(type.bits()),
                                  value + ir::make_const(type, uint64_t{1} << (type.bits() - 1)));
  return ir::is_const(value) ? ir::simplify(result) : result;
}

Code mirrored(Code comparison) {
  using enum Code;
  return comparison == kLess ? kGreater : comparison == kLessOrEqual ? kGreaterOrEqual : comparison;
}

// The type of 16 bits on one side of a conversion.
Type narrow_side(TileConversion conversion) {
  using enum TileConversion;
  if (conversion == kF32ToInt16) return kShortLane;
  return conversion == kF16ToF32 || conversion == kF32ToF16 ? Halide::Float(16)
                                                            : Halide::BFloat(16);
}

bool has_both_axes(Shape shape) { return shape.rows > 1 && shape.columns > 1; }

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
    return builder_.compare(Code::kEqual, compute(select(expr, 1, 0), shape), 1);
  }
  if (from.columns > 1) {
    return builder_.compute(Code::kColumnExpand, lane_type(type), shape.rows, shape.columns,
                            {own(expr)});
  }
  if (!has_both_axes(shape)) return as_column(expr, shape.count());
  return builder_.spread(as_column(expr, shape.rows), shape.columns);
}

void Arithmetic::branch(const Expr& condition, const std::function<void()>& if_true,
                        const std::function<void()>& if_false) {
  if (!lanes_.is_scalar(condition)) refuse("a branch needs a scalar condition", condition);
  const auto forgetting = [this, before = computed_](const std::function<void()>& build) {
    if (build) build();
    computed_ = before;
    memory_.forget();
  };
  builder_.branch(condition, [&] { forgetting(if_true); }, [&] { forgetting(if_false); });
}

Tile Arithmetic::own(const Expr& expr) {
  if (const auto known = computed_.find(expr); known != computed_.end()) return known->second;
  Tile tile = lower(expr);
  computed_.emplace(expr, tile);
  return tile;
}

// For a value that does not change along a row.
Tile Arithmetic::as_column(const Expr& expr, int rows) {
  const Tile tile = own(expr);
  return tile.count() == rows ? tile : builder_.repeat(tile, rows);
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
  if (const auto* op = expr.as<ir::Select>()) return lower_select(expr, *op);
  if (const auto* op = expr.as<ir::Cast>()) return lower_cast(expr, op->value);
  if (const auto* op = expr.as<ir::Reinterpret>()) {
    if (op->type.bits() < 32) return lower_cast(expr, op->value);
    return part(op->value).as(lane_type(op->type));
  }

  if (const auto* op = expr.as<ir::Add>()) {
    return wrap(binary(kAdd, expr, op->a, op->b), op->type, ranges_.of(op->a) + ranges_.of(op->b));
  }
  if (const auto* op = expr.as<ir::Sub>()) {
    return wrap(binary(kSub, expr, op->a, op->b), op->type, ranges_.of(op->a) - ranges_.of(op->b));
  }
  if (const auto* op = expr.as<ir::Mul>()) {
    // A product takes half the time of a shift, but nothing says how it overflows.
    const ir::ConstantInterval range = ranges_.of(op->a) * ranges_.of(op->b);
    const std::optional<int> bits = power_of_two(op->b);
    const bool shifts = bits && !lane_type(op->type).can_represent(range);
    return wrap(shifts ? shift(kShiftLeft, op->a, *bits) : binary(kMul, expr, op->a, op->b),
                op->type, range);
  }
  if (const auto* op = expr.as<ir::Div>()) {
    if (op->type.is_float()) return binary(kDiv, expr, op->a, op->b);
    if (const auto bits = power_of_two(op->b)) return shift(kShiftRight, op->a, *bits);
    refuse("a tile of integers can be divided only by a constant power of two", expr);
  }
  if (const auto* op = expr.as<ir::Mod>(); op != nullptr && power_of_two(op->b)) {
    return binary(kAnd, expr, op->a, ir::simplify(op->b - 1));
  }
  if (const auto* op = expr.as<ir::Min>()) return extreme(kMin, expr, op->a, op->b);
  if (const auto* op = expr.as<ir::Max>()) return extreme(kMax, expr, op->a, op->b);

  if (const auto* op = expr.as<ir::EQ>()) return compare(kEqual, expr, op->a, op->b);
  if (const auto* op = expr.as<ir::NE>()) return compare(kNotEqual, expr, op->a, op->b);
  if (const auto* op = expr.as<ir::LT>()) return compare(kLess, expr, op->a, op->b);
  if (const auto* op = expr.as<ir::LE>()) return compare(kLessOrEqual, expr, op->a, op->b);
  if (const auto* op = expr.as<ir::Not>()) return builder_.invert_mask(part(op->a));
  const auto masks = [&](Code code, const Expr& left, const Expr& right) {
    const Tile first = part(left);
    return builder_.combine_masks(code, first, part(right));
  };
  if (const auto* op = expr.as<ir::And>()) return masks(kAnd, op->a, op->b);
  if (const auto* op = expr.as<ir::Or>()) return masks(kOr, op->a, op->b);
  refuse("no tile instruction computes this", expr);
}

Tile Arithmetic::lower_cast(const Expr& expr, const Expr& value) {
  const Type from = value.type();
  const Type to = expr.type();
  const Shape shape = shape_of(expr);
  if (from.is_bool()) return compute(select(value, ir::make_one(to), ir::make_zero(to)), shape);
  if (from.is_float() || to.is_bool() || (to.is_float() && from == Halide::UInt(32))) {
    refuse("no tile instruction makes this cast", expr);
  }
  Tile tile = compute(value, shape);
  if (from.bits() < to.bits() && looks_negative(value)) {
    tile = combine(Code::kAnd, builder_.convert(kIntLane, tile), 0xFFFF, shape);
  }
  return wrap(builder_.convert(lane_type(to), tile), to, ranges_.of(value));
}

Tile Arithmetic::lower_call(const Expr& expr, const Call& call) {
  const Shape shape = shape_of(expr);
  if (const std::optional<MaskedLoad> input = as_masked_load(expr)) {
    return memory_.load(*input, shape);
  }
  if (const std::optional<MaskedLoad> input = as_masked_load(expr, kLoadNibbleIf)) {
    return memory_.load_nibbles(*input, shape);
  }
  if (call.name == kUniformSelect) return choose(call.args[0], call.args[1], call.args[2], shape);
  if (call.name == kConvertTile) {
    const Type narrow =
        narrow_side(static_cast<TileConversion>(ir::as_const_int(call.args[0]).value_or(0)));
    const Tile source = compute(call.args[1], shape);
    return call.type.is_float() ? builder_.convert(kFloatLane, source.as(narrow))
                                : builder_.convert(narrow, source).as(kShortLane);
  }
  if (call.name == "sqrt_f32") return builder_.compute(Code::kSqrt, {compute(call.args[0], shape)});
  if (call.is_intrinsic({Call::bitwise_and, Call::bitwise_or})) {
    const Code code = call.is_intrinsic(Call::bitwise_and) ? Code::kAnd : Code::kOr;
    return binary(code, expr, call.args[0], call.args[1]);
  }
  if (call.is_intrinsic(Call::abs) && call.args[0].type().is_int()) {
    const Tile lanes = compute(call.args[0], shape);
    const Tile zeros = builder_.fill(lanes.count(), ir::make_zero(lanes.type));
    return builder_.compute(Code::kMax, {lanes, builder_.compute(Code::kSub, {zeros, lanes})});
  }
  const Expr simpler = in_simpler_terms(call);
  if (!simpler.defined()) refuse("no tile instruction computes " + call.name, expr);
  return compute(simpler, shape);
}

Tile Arithmetic::lower_select(const Expr& expr, const ir::Select& choice) {
  const Shape shape = shape_of(expr);
  const Expr& condition = choice.condition;
  if (choice.type.is_bool()) {
    return compute((condition && choice.true_value) || (!condition && choice.false_value), shape);
  }
  // What comes before a branch is still known after it, but the scalar unit is slow to read the
  // side that is not chosen. And a side that has to be spread waits, so as not to take up room.
  const bool is_uniform = lanes_.is_scalar(condition);
  for (const Expr& side : {choice.true_value, choice.false_value}) {
    const bool is_gathered = is_uniform && !has_both_axes(shape) && has_input_load(side);
    if (!lanes_.is_scalar(side) && !is_gathered) own(side);
  }
  if (is_uniform) return choose(condition, choice.true_value, choice.false_value, shape);

  // To replace whole rows, their bits are multiplied by 0, and the new ones added.
  const auto is_by_row = [&](const Expr& part) { return shape_of(part).columns == 1; };
  if (has_both_axes(shape) && is_by_row(condition) &&
      is_by_row(choice.true_value) != is_by_row(choice.false_value)) {
    const bool if_true = is_by_row(choice.true_value);
    const Type bits = Halide::Int(lane_type(choice.type).bits());
    const auto of_rows = [&](const Expr& replaced, const Expr& kept) {
      return if_true ? select(condition, replaced, kept) : select(condition, kept, replaced);
    };
    const Expr zero = ir::make_zero(bits);
    const Expr& other = if_true ? choice.true_value : choice.false_value;
    Tile tile = compute(if_true ? choice.false_value : choice.true_value, shape).as(bits);
    tile = combine(Code::kMul, tile, of_rows(zero, ir::make_one(bits)), shape);
    if (other.type().is_float()) {
      tile = combine(Code::kAdd, tile, of_rows(reinterpret(bits, other), zero), shape);
    } else if (!ir::is_const_zero(other)) {
      tile = combine(Code::kAdd, tile, of_rows(cast(bits, other), zero), shape);
    }
    return tile.as(lane_type(choice.type));
  }
  return builder_.compute(Code::kSelect,
                          {compute(condition, shape), compute(choice.true_value, shape),
                           compute(choice.false_value, shape)});
}

Tile Arithmetic::choose(const Expr& condition, const Expr& if_true, const Expr& if_false,
                        Shape shape) {
  const Tile result = builder_.program().new_tile(lane_type(if_true.type()), 1, shape.count());
  const auto take = [&](const Expr& side) { builder_.move(result, compute(side, shape), 0); };
  branch(condition, [&] { take(if_true); }, [&] { take(if_false); });
  return result;
}

Tile Arithmetic::fill(const Expr& scalar, Shape shape) {
  if (!scalar.type().is_bool()) return builder_.fill(shape.count(), in_lane(scalar));
  const int bytes = mask_bytes(shape.count());
  return builder_.fill((bytes + 3) / 4, select(scalar, -1, 0)).as(kMaskByte).shaped(1, bytes);
}

Tile Arithmetic::binary(Code code, const Expr& expr, const Expr& left, const Expr& right) {
  const Shape shape = shape_of(expr);
  const bool commutes = code != Code::kSub && code != Code::kDiv;
  const bool is_narrower =
      lanes_.is_scalar(left) || shape_of(left).count() < shape_of(right).count();
  if (commutes && is_narrower) return combine(code, compute(right, shape), left, shape);
  if (is_narrower && !lanes_.is_scalar(right)) own(right);
  return combine(code, compute(left, shape), right, shape);
}

// Spreads `right` only if no form of the instruction takes it as it is.
Tile Arithmetic::combine(Code code, const Tile& left, const Expr& right, Shape shape) {
  using enum Code;
  const bool is_arithmetic = code >= kAdd && code <= kMax;
  if (lanes_.is_scalar(right)) {
    const Expr lane = in_lane(right);
    if (code == kSub && ir::is_const(lane)) {
      const Expr opposite = lane.type().is_float()
                                ? negated(lane)
                                : cast(lane.type(), -cast(Halide::UInt(lane.type().bits()), lane));
      return builder_.compute(kAdd, {left}, ir::simplify(opposite));
    }
    if (is_arithmetic && code != kSub && code != kDiv) return builder_.compute(code, {left}, lane);
  } else if (is_arithmetic && has_both_axes(shape) && shape_of(right).columns == 1) {
    return builder_.by_row(code, left, as_column(right, shape.rows));
  }
  return builder_.compute(code, {left, compute(right, shape)});
}

Tile Arithmetic::extreme(Code code, const Expr& expr, const Expr& left, const Expr& right) {
  if (!looks_negative(left) && !looks_negative(right)) return binary(code, expr, left, right);
  const Tile tile = binary(code, expr, flipped(left), flipped(right));
  return builder_.compute(Code::kAdd, {tile}, tile.type.min());
}

Tile Arithmetic::compare(Code code, const Expr& expr, const Expr& left, const Expr& right) {
  if (left.type().is_bool()) refuse("no tile instruction compares masks", expr);
  if (code >= Code::kLess && (looks_negative(left) || looks_negative(right))) {
    return compare(code, expr, flipped(left), flipped(right));
  }
  const Shape shape = shape_of(expr);
  // Huawei's simulation takes a float to equal a scalar that is merely near it.
  const auto is_operand = [&](const Expr& side) {
    return side.type().is_float() ? code >= Code::kLess && lanes_.is_scalar(side)
                                  : ir::is_const(side);
  };
  if (is_operand(left)) {
    if (!is_operand(right)) return compare(mirrored(code), expr, right, left);
  } else if (is_operand(right)) {
    const bool differs = code == Code::kNotEqual;
    const Tile mask =
        builder_.compare(differs ? Code::kEqual : code, compute(left, shape), in_lane(right));
    return differs ? builder_.invert_mask(mask) : mask;
  }
  const Tile first = compute(left, shape);
  return builder_.compare(code, first, compute(right, shape));
}

Tile Arithmetic::shift(Code code, const Expr& value, int bits) {
  const Tile tile = compute(value, shape_of(value));
  const bool is_logical = code == Code::kShiftRight && looks_negative(value);
  const Type type = is_logical ? value.type() : tile.type;
  return builder_.compute(code, {tile.as(type)}, ir::make_const(type, bits)).as(tile.type);
}

// Brings lanes whose values lie in `range` back into a byte, as its overflow would.
Tile Arithmetic::wrap(const Tile& tile, Type type, const ir::ConstantInterval& range) {
  if (type.bits() > 8 || type.can_represent(range)) return tile;
  if (type.is_uint()) return combine(Code::kAnd, tile, Expr(int16_t{0xFF}), {1, tile.count()});
  const Expr spare(int16_t{8});
  return builder_.compute(Code::kShiftRight, {builder_.compute(Code::kShiftLeft, {tile}, spare)},
                          spare);
}

// Whether an unsigned number may have the top bit of its lane set.
bool Arithmetic::looks_negative(const Expr& expr) {
  return expr.type().is_uint() && !lane_type(expr.type()).can_represent(ranges_.of(expr));
}

}  // namespace hq::gen::ascend
