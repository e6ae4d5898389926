#include "lowering/ascend/ranges.h"

#include <algorithm>
#include <bit>

namespace hq::gen::ascend {

using Halide::cast;
using ir::Call;

ir::ConstantInterval Ranges::of(const Expr& expr) {
  if (expr.type().is_float()) return {};
  replace(expr, [&](const Expr& part) {
    if (known_.contains(part) || !part.type().is_int_or_uint()) return part;
    const auto* call = part.as<Call>();
    if (call == nullptr) return Expr();
    const ir::ConstantInterval range = of_call(*call);
    if (part.type().can_represent(range)) known_[part] = range;
    return part;
  });
  return ir::constant_integer_bounds(expr, ir::Scope<ir::ConstantInterval>::empty_scope(), &known_);
}

ir::ConstantInterval Ranges::of_call(const Call& call) {
  if (call.name == kLoadNibbleIf) return {0, 15};
  if (!call.is_intrinsic({Call::bitwise_and, Call::bitwise_or, Call::bitwise_xor})) {
    const Expr simpler = in_simpler_terms(call);
    return simpler.defined() ? of(simpler) : ir::ConstantInterval();
  }
  std::vector<int64_t> limits;  // Of the sides that are never negative.
  for (const Expr& side : call.args) {
    if (const auto range = of(side); range >= 0 && range.is_bounded()) limits.push_back(range.max);
  }
  if (limits.empty()) return {};
  if (call.is_intrinsic(Call::bitwise_and)) return {0, std::ranges::min(limits)};
  if (limits.size() < 2) return {};
  return {0, (int64_t{1} << std::bit_width(static_cast<uint64_t>(limits[0] | limits[1]))) - 1};
}

Expr in_simpler_terms(const Call& call) {
  if (call.is_strict_float_intrinsic()) return ir::unstrictify_float(&call);
  if (call.args.empty()) return {};
  const Expr& left = call.args[0];
  const Expr& right = call.args.back();
  if (call.name == "is_nan_f32") return ir::NE::make(left, left);
  if (call.is_intrinsic(Call::abs) && left.type().is_float()) {
    return Halide::reinterpret(call.type, Halide::reinterpret<int32_t>(left) & INT32_MAX);
  }
  if (!left.type().is_int_or_uint()) return {};
  if (call.is_intrinsic(Call::bitwise_xor)) return (left | right) - (left & right);
  if (call.is_intrinsic(Call::bitwise_not)) return ir::make_const(call.type, -1) - left;
  if (call.is_intrinsic(Call::saturating_sub) && call.type.is_uint()) {
    return max(left, right) - right;
  }
  if (call.is_intrinsic(Call::rounding_halving_add) && call.type.bits() < 32) {
    const Halide::Type wide = Halide::Int(2 * call.type.bits());
    return cast(call.type, (cast(wide, left) + cast(wide, right) + 1) / 2);
  }
  return {};
}

}  // namespace hq::gen::ascend
