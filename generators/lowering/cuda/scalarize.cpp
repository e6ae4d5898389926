#include "lowering/cuda/scalarize.h"

#include "lowering/common/ir.h"
#include "lowering/common/markers.h"
#include "lowering/cuda/division.h"
#include "lowering/cuda/ptx.h"
#include "numerics/bits.h"

namespace hq::gen {
namespace {

// Rebuilds one node from one lane of each of its operands.
class LaneOfNode : public ir::IRMutator {
 public:
  LaneOfNode(Scalarizer& scalarizer, int lane) : scalarizer_(scalarizer), lane_(lane) {}

  Expr rebuild(const Expr& node) { return IRMutator::mutate(node); }

  using IRMutator::mutate;
  Expr mutate(const Expr& operand) override {
    return scalarizer_.lanes(operand)[operand.type().is_scalar() ? 0 : lane_];
  }

 private:
  using IRMutator::visit;

  Expr visit(const ir::Broadcast* op) override {
    return scalarizer_.lanes(op->value)[lane_ % op->value.type().lanes()];
  }

  Expr visit(const ir::Ramp* op) override {
    if (op->base.type().is_vector()) refuse("a ramp of vectors", op);
    return mutate(op->base) + mutate(op->stride) * lane_;
  }

  Expr visit(const ir::Cast* op) override {
    return ir::Cast::make(op->type.element_of(), mutate(op->value));
  }

  Expr visit(const ir::Reinterpret* op) override {
    if (op->type.lanes() != op->value.type().lanes()) refuse("a change of lane count", op);
    return ir::Reinterpret::make(op->type.element_of(), mutate(op->value));
  }

  Expr visit(const ir::VectorReduce* op) override { refuse("a vector reduction", op); }

  Expr visit(const ir::Call* op) override {
    std::vector<Expr> args;
    args.reserve(op->args.size());
    for (const Expr& arg : op->args) args.push_back(mutate(arg));
    if (op->is_intrinsic(ir::Call::strict_mul)) return unfused_product(args[0], args[1]);
    if (op->name == kQuotient) return quotient_from_reciprocal(args[0], args[1], args[2]);
    if (op->name == kMultiplyAdd) return multiply_add(args[0], args[1], args[2]);
    if (op->name == kFusedMultiplyAdd) return tested_multiply_add(args[0], args[1], args[2]);
    if (op->name == kAcrossTeam) {
      return across_lanes(args[0], args[1],
                          static_cast<int>(ir::as_const_int(args[2]).value_or(1)));
    }
    if (op->name == kClamp) {
      const Expr raised = marker(Halide::Float(32), "llvm.nvvm.fmax.nan.f", {args[0], args[1]});
      return marker(Halide::Float(32), "llvm.nvvm.fmin.nan.f", {raised, args[2]});
    }
    // As an operand's modifier it is free. Halide's own is a comparison, a negation and a choice.
    if (op->is_intrinsic(ir::Call::abs) && op->type.is_float()) {
      return marker(Halide::Float(32), "llvm.fabs.f32", args);
    }
    if (op->name == "sqrt_f32") return marker(Halide::Float(32), "llvm.nvvm.sqrt.rn.f", args);
    return ir::Call::make(op->type.element_of(), op->name, args, op->call_type);
  }

  Scalarizer& scalarizer_;
  int lane_;
};

// A product and a sum are one instruction, where a shift and an `or` are two. The bytes are
// gathered here, and LLVM then sees that storing them takes the word apart only to join it again.
Scalarizer::Lanes packed(const Scalarizer::Lanes& nibbles) {
  const auto byte = [&](size_t n) {
    if (2 * n >= nibbles.size()) return u32(0);
    return cast<uint32_t>(nibbles[2 * n + 1]) * 16 + cast<uint32_t>(nibbles[2 * n]);
  };
  Scalarizer::Lanes bytes;
  for (size_t n = 0; n < nibbles.size() / 2; n += 4) {
    const Expr word = low_bytes(byte(n), byte(n + 1), byte(n + 2), byte(n + 3));
    for (int shift = 0; shift < 32; shift += 8) bytes.push_back(cast<uint8_t>(word >> shift));
  }
  bytes.resize(nibbles.size() / 2);
  return bytes;
}

Scalarizer::Lanes unpacked(const Scalarizer::Lanes& bytes) {
  Scalarizer::Lanes nibbles;
  for (const Expr& byte : bytes) {
    const Expr wide = Halide::cast<uint32_t>(byte);
    nibbles.push_back(Halide::cast<uint16_t>(wide & 15));
    nibbles.push_back(Halide::cast<uint16_t>(wide >> 4));
  }
  return nibbles;
}

Scalarizer::Lanes by_pairs(PairOperation operation, const Scalarizer::Lanes& left,
                           const Scalarizer::Lanes& right) {
  Scalarizer::Lanes result;
  for (size_t n = 0; n < left.size(); n += 2) {
    const auto word = [&](const Scalarizer::Lanes& halves) {
      return cast<uint32_t>(halves[n]) | cast<uint32_t>(halves.at(n + 1)) << 16;
    };
    const Expr pair = operate_on_pair(operation, word(left), word(right));
    result.insert(result.end(), {cast<uint16_t>(pair), cast<uint16_t>(pair >> 16)});
  }
  return result;
}

}  // namespace

const Scalarizer::Lanes& Scalarizer::lanes(const Expr& expr) {
  if (const auto known = known_.find(expr); known != known_.end()) return known->second;
  return known_.emplace(expr, compute(expr)).first->second;
}

Scalarizer::Lanes Scalarizer::compute(const Expr& expr) {
  if (Lanes loaded = load_lanes_(expr); !loaded.empty()) return loaded;
  if (const auto* shuffle = expr.as<ir::Shuffle>()) return shuffled(*shuffle);
  if (const ir::Call* call = as_marker(expr, kConvert)) return converted(*call);
  if (const ir::Call* call = as_marker(expr, kPackNibbles)) return packed(lanes(call->args[0]));
  if (const ir::Call* call = as_marker(expr, kUnpackNibbles)) return unpacked(lanes(call->args[0]));
  if (const ir::Call* call = as_marker(expr, kInPairs)) {
    return by_pairs(
        static_cast<PairOperation>(ir::as_const_int(lanes(call->args[0])[0]).value_or(0)),
        lanes(call->args[1]), lanes(call->args[2]));
  }
  if (const ir::Call* call = as_marker(expr, kCheckedQuotient)) {
    const std::vector<Expr>& args = call->args;
    if (args[0].type().is_vector() && args[1].as<ir::Broadcast>() == nullptr) {
      refuse("the lanes of a vector must share their divisor", expr);
    }
    return divide_all(lanes(args[0]), lanes(args[1])[0], lanes(args[2])[0],
                      ir::is_const_one(args[3]));
  }
  Lanes result(expr.type().lanes());
  for (int lane = 0; lane < expr.type().lanes(); lane++) {
    result[lane] = LaneOfNode(*this, lane).rebuild(expr);
  }
  return result;
}

Scalarizer::Lanes Scalarizer::shuffled(const ir::Shuffle& shuffle) {
  Lanes joined;
  for (const Expr& vector : shuffle.vectors) {
    const Lanes& part = lanes(vector);
    joined.insert(joined.end(), part.begin(), part.end());
  }
  Lanes result;
  for (const int index : shuffle.indices) result.push_back(joined[index]);
  return result;
}

Scalarizer::Lanes Scalarizer::converted(const ir::Call& call) {
  const auto conversion = static_cast<Conversion>(ir::as_const_int(call.args[0]).value_or(0));
  const Lanes& operands = lanes(call.args[1]);
  const Halide::Type type = call.type.element_of();
  const auto pair = [&](size_t lane) {
    const size_t last = operands.size() - 1;
    return convert_pair(conversion, operands[std::min(lane, last)],
                        operands[std::min(lane + 1, last)]);
  };
  const int per_word = type.bits() == 8 && operands.size() >= 4 ? 4 : 2;
  Lanes result;
  for (size_t lane = 0; lane < operands.size(); lane += per_word) {
    const Expr word = per_word == 4 ? join_halves(pair(lane), pair(lane + 2)) : pair(lane);
    for (int n = 0; n < per_word; n++)
      result.push_back(Halide::cast(type, word >> n * type.bits()));
  }
  result.resize(operands.size());
  return result;
}

}  // namespace hq::gen
