#include "lowering/ascend/print_scalar.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <sstream>

#include "lowering/ascend/backend.h"
#include "lowering/common/ir.h"

namespace hq::gen::ascend {
namespace {

using Halide::Type;
using ir::Call;

std::string converted(Type type, const std::string& text) {
  return cpp_type(type) + "(" + text + ")";
}

// C++ does arithmetic on narrow integers in int.
std::string infix(Type type, const Expr& left, const char* symbol, const Expr& right) {
  const std::string text = cpp_value(left) + " " + symbol + " " + cpp_value(right);
  return type.is_bool() || type.bits() >= 32 ? "(" + text + ")" : converted(type, text);
}

std::string helper(const std::string& name, Type type, const std::vector<Expr>& arguments) {
  std::string text = name + "<" + cpp_type(type) + ">(";
  for (size_t n = 0; n < arguments.size(); n++)
    text += (n > 0 ? ", " : "") + cpp_value(arguments[n]);
  return text + ")";
}

std::string conditional(const Expr& condition, const Expr& if_true, const Expr& if_false) {
  return "(" + cpp_value(condition) + " ? " + cpp_value(if_true) + " : " + cpp_value(if_false) +
         ")";
}

std::string float_literal(float value) {
  if (!std::isfinite(value))
    return helper("from_bits", Halide::Float(32), {Expr(std::bit_cast<uint32_t>(value))});
  std::ostringstream text;
  text << std::hexfloat << value << 'F';
  return text.str();
}

std::string print_call(const Call& call) {
  const std::vector<Expr>& args = call.args;
  if (call.name == kCoreIndex) return "core_index()";
  if (call.name == kCoreCount) return "cores";
  if (call.is_intrinsic(Call::if_then_else)) return conditional(args[0], args[1], args[2]);
  if (call.is_intrinsic(Call::count_leading_zeros)) return helper("leading_zeros", call.type, args);
  if (call.is_intrinsic(Call::bitwise_and)) return infix(call.type, args[0], "&", args[1]);
  if (call.is_intrinsic(Call::bitwise_or)) return infix(call.type, args[0], "|", args[1]);
  if (call.is_intrinsic(Call::bitwise_xor)) return infix(call.type, args[0], "^", args[1]);
  // In Halide a signed count may reverse the shift.
  if (args.size() == 2 && args[1].type().is_uint()) {
    if (call.is_intrinsic(Call::shift_left)) return infix(call.type, args[0], "<<", args[1]);
    if (call.is_intrinsic(Call::shift_right)) return infix(call.type, args[0], ">>", args[1]);
  }
  refuse("the scalar unit does not compute " + call.name, Expr(&call));
}

}  // namespace

std::string identifier(std::string name) {
  std::ranges::replace_if(name, [](char letter) { return letter == '.' || letter == '$'; }, '_');
  return name;
}

std::string cpp_type(Type type) {
  if (type.is_bool()) return "bool";
  if (type.is_bfloat()) return "bfloat16_t";
  if (type.is_float()) return type.bits() == 16 ? "half" : "float";
  return (type.is_uint() ? "uint" : "int") + std::to_string(type.bits()) + "_t";
}

std::string cpp_value(const Expr& expr) {
  const Type type = expr.type();
  if (const auto* op = expr.as<ir::Variable>()) return identifier(op->name);
  if (const auto* op = expr.as<ir::FloatImm>()) return float_literal(static_cast<float>(op->value));
  if (const auto* op = expr.as<ir::UIntImm>())
    return converted(type, std::to_string(op->value) + "U");
  if (const auto* op = expr.as<ir::IntImm>()) {
    const bool is_plain = type == Halide::Int(32) && op->value != INT32_MIN;
    return is_plain ? std::to_string(op->value) : converted(type, std::to_string(op->value));
  }
  if (const auto* op = expr.as<ir::Cast>()) return converted(type, cpp_value(op->value));
  if (const auto* op = expr.as<ir::Reinterpret>()) return helper("from_bits", type, {op->value});
  if (const auto* op = expr.as<ir::Add>()) return infix(type, op->a, "+", op->b);
  if (const auto* op = expr.as<ir::Sub>()) return infix(type, op->a, "-", op->b);
  if (const auto* op = expr.as<ir::Mul>()) return infix(type, op->a, "*", op->b);
  if (const auto* op = expr.as<ir::Div>()) return helper("quotient", type, {op->a, op->b});
  if (const auto* op = expr.as<ir::Mod>()) return helper("modulo", type, {op->a, op->b});
  if (const auto* op = expr.as<ir::Min>()) return helper("least", type, {op->a, op->b});
  if (const auto* op = expr.as<ir::Max>()) return helper("greatest", type, {op->a, op->b});
  if (const auto* op = expr.as<ir::EQ>()) return infix(type, op->a, "==", op->b);
  if (const auto* op = expr.as<ir::NE>()) return infix(type, op->a, "!=", op->b);
  if (const auto* op = expr.as<ir::LT>()) return infix(type, op->a, "<", op->b);
  if (const auto* op = expr.as<ir::LE>()) return infix(type, op->a, "<=", op->b);
  if (const auto* op = expr.as<ir::GT>()) return infix(type, op->a, ">", op->b);
  if (const auto* op = expr.as<ir::GE>()) return infix(type, op->a, ">=", op->b);
  if (const auto* op = expr.as<ir::And>()) return infix(type, op->a, "&&", op->b);
  if (const auto* op = expr.as<ir::Or>()) return infix(type, op->a, "||", op->b);
  if (const auto* op = expr.as<ir::Not>()) return "!" + cpp_value(op->a);
  if (const auto* op = expr.as<ir::Select>()) {
    return conditional(op->condition, op->true_value, op->false_value);
  }
  if (const auto* op = expr.as<ir::Load>()) {
    return helper("element", type, {ir::Variable::make(Halide::Handle(), op->name), op->index});
  }
  if (const auto* op = expr.as<Call>()) return print_call(*op);
  if (expr.as<ir::Let>() != nullptr) return cpp_value(ir::substitute_in_all_lets(expr));
  refuse("the scalar unit does not compute this", expr);
}

}  // namespace hq::gen::ascend
