// Reductions over the threads that share a row. Halide's own would take the row's values out of
// their registers, since it keeps nothing there from one stage of a thread block to the next.
#include <string>

#include "lowering/common/ir.h"
#include "lowering/common/passes.h"
#include "lowering/cuda/ptx.h"

namespace hq::gen {
namespace {

using ir::Stmt;

constexpr int kWarp = 32;
constexpr int kMostWarps = 32;
constexpr int kSmallestTeam = 8;
const std::string kShared = "partial_results";

Expr special_register(const std::string& name) {
  return marker(Halide::Int(32), ("llvm.nvvm.read.ptx.sreg." + name).c_str(), {});
}

const Expr kThread =
    special_register("tid.y") * special_register("ntid.x") + special_register("tid.x");
const Expr kThreads = special_register("ntid.y") * special_register("ntid.x");
const Expr kRow = special_register("tid.z");

Stmt barrier() {
  const int fence = ir::CodeGen_GPU_Dev::MemoryFenceType::Shared;
  return ir::Evaluate::make(
      ir::Call::make(Halide::Int(32), ir::Call::gpu_thread_barrier, {fence}, ir::Call::Intrinsic));
}

Expr across_warp(const Expr& value) {
  return value.type().is_float() ? across_lanes(value, kWarp, kWarp) : maximum_of_warp(value);
}

class RowReductions : public ir::IRMutator {
  using IRMutator::visit;

  Stmt visit(const ir::For* loop) override {
    const ir::ScopedValue<bool> repeats(repeats_, !ir::is_gpu(loop->for_type));
    Stmt result = IRMutator::visit(loop);
    if (reductions_ == 0 || !loop->name.ends_with(ir::gpu_thread_name(2))) return result;
    return ir::Allocate::make(kShared, Halide::UInt(32), Halide::MemoryType::GPUShared,
                              {reductions_ * kMostWarps}, ir::const_true(), result);
  }

  Stmt visit(const ir::Store* store) override {
    const ir::Call* call = find_marker(store->value, kAcrossRow);
    if (call == nullptr) return store;
    const auto store_with = [&](const Expr& result) {
      return with_value(*store, with_result(store->value, *call, result));
    };
    const std::string name = ir::unique_name("own");
    const Expr own = ir::Variable::make(call->type, name);
    const Stmt choice =
        ir::IfThenElse::make(kThreads > kWarp, across_warps(own, store_with),
                             store_with(across_lanes(own, max(kThreads, kSmallestTeam), kWarp)));
    return ir::LetStmt::make(name, call->args[0], choice);
  }

  // Every warp finishes the reduction for itself, which saves a second barrier.
  template <typename Use>
  Stmt across_warps(const Expr& own, const Use& use) {
    const Expr lane = kThread % kWarp;
    const Expr warps = kThreads / kWarp;
    const Expr first = reductions_++ * kMostWarps + kRow * warps;
    const Expr partial = ir::Load::make(own.type(), kShared, first + min(lane, warps - 1), {}, {},
                                        ir::const_true(), {});
    Stmt result = ir::Block::make(
        {ir::Store::make(kShared, across_warp(own), first + kThread / kWarp, {}, ir::const_true(),
                         {}),
         barrier(), use(across_warp(select(lane < warps, partial, ir::make_zero(own.type()))))});
    return repeats_ ? ir::Block::make(result, barrier()) : result;
  }

  int reductions_ = 0;
  bool repeats_ = false;
};

}  // namespace

Stmt reduce_across_rows(const Stmt& kernel) {
  return RowReductions().mutate(replace_everywhere(kernel, [](const Expr& part) {
    return as_marker(part, kThreadInRow) != nullptr ? kThread : Expr();
  }));
}

}  // namespace hq::gen
