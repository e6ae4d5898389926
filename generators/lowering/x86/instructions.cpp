// Where Halide or LLVM would pick slow instructions for x86.
#include "lowering/common/ir.h"
#include "lowering/common/passes.h"

namespace hq::gen {
namespace {

// Halide reads the odd elements of a vector with a load that is one element off, which has to wait
// until the stores that it straddles reach the cache. This load matches them, and can be elided.
Expr as_whole_load(const Expr& part) {
  const auto* slice = part.as<ir::Shuffle>();
  if (slice == nullptr || !slice->is_slice() || slice->slice_stride() != 2) return {};
  const auto* load = slice->vectors[0].as<ir::Load>();
  const Expr base = load != nullptr ? dense_base(load->index) : Expr();
  if (!base.defined() || !ir::is_const_one(base)) return {};
  const Expr whole =
      ir::Load::make(load->type, load->name, ir::Ramp::make(0, 1, load->type.lanes()), {}, {},
                     load->predicate, {0, 0});
  return ir::Shuffle::make_slice(whole, slice->slice_begin() + 1, 2, part.type().lanes());
}

// Halide rounds 256 bits at a time. LLVM joins these scalar calls into the widest vectors.
Expr as_wide_rounding(const Expr& part) {
  const auto* call = ir::Call::as_intrinsic(part, {ir::Call::round});
  if (call == nullptr) return {};
  return ir::Call::make(part.type(), "llvm.roundeven.f32",
                        {replace(call->args[0], as_wide_rounding)}, ir::Call::PureExtern);
}

// Halide has no multiply-add that must be fused. LLVM joins these scalar calls too.
class Fusing : public ir::IRGraphMutator {
  using IRGraphMutator::visit;

  Expr visit(const ir::Call* call) override {
    if (call->name != kFusedMultiplyAdd) return IRGraphMutator::visit(call);
    return marker(call->type, "llvm.fma.f32", mutate_with_changes(call->args).first);
  }
};

}  // namespace

ir::Stmt tune_for_x86(const ir::Stmt& stmt, const Halide::Target& target) {
  ir::Stmt result = Fusing().mutate(replace_in_stores(stmt, as_whole_load));
  if (!target.has_feature(Halide::Target::AVX512_Skylake)) return result;
  return replace_in_stores(result, as_wide_rounding);
}

}  // namespace hq::gen
