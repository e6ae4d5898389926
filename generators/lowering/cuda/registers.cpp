// Pairs of 16-bit values that stay in one register from stage to stage.
#include <map>
#include <string>
#include <utility>

#include "lowering/common/ir.h"
#include "lowering/common/passes.h"
#include "lowering/cuda/ptx.h"

namespace hq::gen {
namespace {

using Halide::cast;
using ir::Stmt;

// Works on scalars, of which an even one is stored directly before its neighbour.
class Pairing : public ir::IRGraphMutator {
  using IRGraphMutator::visit;

  Stmt visit(const ir::Allocate* stage) override {
    const int size = stage->constant_allocation_size();
    if (stage->memory_type != Halide::MemoryType::Register || stage->type != Halide::UInt(16)) {
      return IRGraphMutator::visit(stage);
    }
    sizes_[stage->name] = size;
    return ir::Allocate::make(stage->name, Halide::UInt(32), stage->memory_type, {size / 2},
                              stage->condition, mutate(stage->body));
  }

  // Halide may not see that a stage's one row is the one at hand, but an access is within its
  // stage.
  int index_of(const std::string& stage, const Expr& index) const {
    const auto known = ir::as_const_int(ir::simplify(index % sizes_.at(stage)));
    if (!known) refuse("a register needs a constant index", index);
    return static_cast<int>(*known);
  }

  // A half's word, and the bit at which it starts there.
  std::pair<Expr, int> place_of(const ir::Load& half) const {
    const int index = index_of(half.name, half.index);
    return {opaque(ir::Load::make(Halide::UInt(32), half.name, index / 2, {}, {}, ir::const_true(),
                                  {})),
            index % 2 * 16};
  }

  Expr visit(const ir::Load* load) override {
    if (!sizes_.contains(load->name)) return IRGraphMutator::visit(load);
    const auto [word, start] = place_of(*load);
    return cast<uint16_t>(word >> start);
  }

  // Widening a bf16 is one instruction. If several branches do it, LLVM shares a further one.
  Expr visit(const ir::Call* call) override {
    const bool widens =
        call->is_intrinsic(ir::Call::widening_shift_left) && ir::is_const(call->args[1], 16);
    const auto* load = widens ? call->args[0].as<ir::Load>() : nullptr;
    if (load == nullptr || !sizes_.contains(load->name)) return IRGraphMutator::visit(call);
    const auto [word, start] = place_of(*load);
    return start == 0 ? word << 16 : word & Expr(0xFFFF0000U);
  }

  Stmt visit(const ir::Store* store) override {
    if (!sizes_.contains(store->name)) return IRGraphMutator::visit(store);
    const int index = index_of(store->name, store->index);
    const Expr half = cast<uint32_t>(mutate(store->value));
    if (index % 2 == 0) {
      low_half_ = half;
      return ir::Evaluate::make(0);
    }
    return ir::Store::make(store->name, low_half_ | half << 16, index / 2, {}, ir::const_true(),
                           {});
  }

  std::map<std::string, int> sizes_;
  Expr low_half_;
};

}  // namespace

Stmt keep_halves_in_words(const Stmt& kernel) { return Pairing().mutate(kernel); }

}  // namespace hq::gen
