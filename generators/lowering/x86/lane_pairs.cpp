// Arithmetic that widens 16-bit lanes and narrows them again runs on the even and the odd lanes
// apart. A pair of lanes is then the two halves of one 32-bit lane, so widening and narrowing are
// shifts and masks, and nothing has to cross a register.
#include <array>
#include <map>
#include <set>
#include <string>

#include "lowering/common/ir.h"
#include "lowering/common/passes.h"
#include "lowering/x86/halves.h"

namespace hq::gen {
namespace {

using Halide::cast;
using Halide::Type;

bool is_wide(const Expr& expr) { return expr.type().is_vector() && expr.type().bits() == 32; }

// A test of wide lanes.
bool is_wide_test(const Expr& expr) {
  if (!expr.type().is_bool() || expr.type().is_scalar()) return false;
  const auto* call = expr.as<ir::Call>();
  return call != nullptr && is_wide(call->args[0]);
}

class Pairing {
 public:
  Pairing(const std::set<std::string>& interleaved, bool has_masks)
      : interleaved_(interleaved), has_masks_(has_masks) {}

  Expr narrow(const Expr& expr) {
    return replace(expr, [this](const Expr& part) -> Expr {
      if (part.as<ir::Load>() != nullptr || part.type().is_scalar() || is_wide(part)) return part;
      if (is_wide_test(part)) return mask_of(part) != 0;
      // LLVM would keep a test of two registers in bytes, and widen it again for each.
      const auto* choice = part.as<ir::Select>();
      if (!has_masks_ && choice != nullptr && part.type().element_of() == Halide::UInt(16) &&
          is_wide_test(choice->condition) && ir::is_const_zero(choice->false_value)) {
        return narrow(choice->true_value) & mask_of(choice->condition);
      }
      const auto* conversion = part.as<ir::Cast>();
      if (conversion == nullptr || !is_wide(conversion->value) || part.type().is_float() ||
          conversion->value.type().is_float()) {
        return {};
      }
      const auto [wide, high] = Halves::of(conversion->value);
      return cast(part.type(), interleave_halves(half(wide, 0), half(wide, 1), high, has_masks_));
    });
  }

  // The even or the odd lanes of a wide vector.
  Expr half(const Expr& expr, int parity) {
    auto& known = halves_[parity];
    if (const auto found = known.find(expr); found != known.end()) return found->second;
    return known.emplace(expr, compute_half(expr, parity)).first->second;
  }

  // Whether some wide vector had to be taken apart by a shuffle.
  bool shuffles() const { return shuffles_; }
  bool widens() const { return widens_; }

 private:
  // All ones in the 16-bit lanes where a test of wide ones holds.
  Expr mask_of(const Expr& test) {
    const Type words = Halide::UInt(32, test.type().lanes() / 2);
    const auto mask = [&](int parity) {
      return select(half(test, parity), ir::make_const(words, 0xFFFFU << 16 * parity),
                    ir::make_zero(words));
    };
    return reinterpret(Halide::UInt(16, test.type().lanes()), mask(0) | mask(1));
  }

  // Rebuilds one node from the halves of its operands.
  class HalfOfNode : public ir::IRMutator {
   public:
    HalfOfNode(Pairing& pairing, int parity) : pairing_(pairing), parity_(parity) {}
    Expr rebuild(const Expr& node) { return IRMutator::mutate(node); }
    using IRMutator::mutate;
    Expr mutate(const Expr& operand) override {
      return operand.type().is_scalar() ? operand : pairing_.half(operand, parity_);
    }

   private:
    using IRMutator::visit;
    static Type halved(Type type) { return type.with_lanes(type.lanes() / 2); }
    Expr visit(const ir::Broadcast* op) override {
      return ir::Broadcast::make(op->value, op->lanes / 2);
    }
    Expr visit(const ir::Cast* op) override {
      return ir::Cast::make(halved(op->type), mutate(op->value));
    }
    Expr visit(const ir::Reinterpret* op) override {
      return ir::Reinterpret::make(halved(op->type), mutate(op->value));
    }
    Expr visit(const ir::Call* op) override {
      return ir::Call::make(halved(op->type), op->name, mutate_with_changes(op->args).first,
                            op->call_type);
    }

    Pairing& pairing_;
    int parity_;
  };

  Expr compute_half(const Expr& expr, int parity) {
    const int lanes = expr.type().lanes();
    if (const auto* widening = ir::Call::as_intrinsic(expr, {ir::Call::widening_shift_left})) {
      return half(cast(expr.type(), widening->args[0]) << cast(expr.type(), widening->args[1]),
                  parity);
    }
    const auto* conversion = expr.as<ir::Cast>();
    const Type from = conversion != nullptr ? conversion->value.type() : expr.type();
    if (from.bits() < 32 && conversion != nullptr && from.is_int_or_uint()) {
      widens_ = true;
      const Expr words = reinterpret(from.with_bits(32).with_lanes(lanes / 2),
                                     cast(from.with_bits(16), narrow(conversion->value)));
      return cast(expr.type().with_lanes(lanes / 2), (parity == 0 ? words << 16 : words) >> 16);
    }
    const bool is_opaque =
        expr.as<ir::Load>() != nullptr || expr.as<ir::Shuffle>() != nullptr ||
        expr.as<ir::Ramp>() != nullptr || expr.as<ir::Variable>() != nullptr ||
        (from.bits() < 32 && !from.is_bool() && expr.as<ir::Broadcast>() == nullptr);
    if (!is_opaque) return HalfOfNode(*this, parity).rebuild(expr);
    const auto* load = expr.as<ir::Load>();
    shuffles_ = shuffles_ || load == nullptr || !interleaved_.contains(load->name);
    return ir::Shuffle::make_slice(expr, parity, 2, lanes / 2);
  }

  const std::set<std::string>& interleaved_;  // Buffers that were stored from their halves.
  bool has_masks_;
  std::array<std::map<Expr, Expr, Halide::ExprCompare>, 2> halves_;
  bool shuffles_ = false;
  bool widens_ = false;
};

// With no pairs to start from, one shuffle still takes a half from each lane of two registers.
Expr narrowed_by_shuffles(const Expr& expr) {
  return replace(expr, [](const Expr& part) -> Expr {
    const auto* conversion = part.as<ir::Cast>();
    if (conversion == nullptr || part.type().bits() != 16 || part.type().is_float() ||
        !is_wide(conversion->value) || conversion->value.type().is_float()) {
      return {};
    }
    const auto [wide, high] = Halves::of(conversion->value);
    const int lanes = part.type().lanes();
    const Expr halves = reinterpret(part.type().with_lanes(2 * lanes), narrowed_by_shuffles(wide));
    return ir::Shuffle::make_slice(halves, high ? 1 : 0, 2, lanes);
  });
}

class StorePairing : public ir::IRMutator {
 public:
  StorePairing(bool shuffles_are_cheap, bool has_masks)
      : shuffles_are_cheap_(shuffles_are_cheap), has_masks_(has_masks) {}

 private:
  using IRMutator::visit;

  ir::Stmt visit(const ir::Store* store) override {
    // The parts of a block's scaling share their work only if they are left as they are.
    const bool has_elements = store->param.defined() || has_input_load(store->value, 2);
    if (store->value.type().is_scalar() || !has_elements) return store;
    const Expr value = is_wide(store->value) ? wide(*store) : narrow(store->value);
    return with_value(*store, value);
  }

  Expr narrow(const Expr& value) const {
    if (value.type().bits() > 16) return value;
    Pairing pairing(interleaved_, has_masks_);
    Expr paired = pairing.narrow(value);
    if (!pairing.shuffles()) return paired;
    if (!shuffles_are_cheap_) return value;
    return pairing.widens() ? paired : narrowed_by_shuffles(value);
  }

  // The terms of a sum stay in registers, and its next step takes their even and odd lanes. LLVM
  // cancels that against the interleaving here.
  Expr wide(const ir::Store& store) {
    if (store.param.defined()) return store.value;
    Pairing pairing(interleaved_, has_masks_);
    const std::vector<Expr> halves{pairing.half(store.value, 0), pairing.half(store.value, 1)};
    if (pairing.shuffles()) return store.value;
    interleaved_.insert(store.name);
    return ir::Shuffle::make_interleave(halves);
  }

  bool shuffles_are_cheap_;
  bool has_masks_;
  std::set<std::string> interleaved_;
};

}  // namespace

ir::Stmt in_lane_pairs(const ir::Stmt& stmt, const Halide::Target& target,
                       bool shuffles_are_cheap) {
  const bool has_masks = target.has_feature(Halide::Target::AVX512_Skylake);
  return StorePairing(shuffles_are_cheap, has_masks).mutate(stmt);
}

}  // namespace hq::gen
