// Where Halide or LLVM would pick slow or wrong instructions for x86.
#include "lowering/common/ir.h"
#include "lowering/common/passes.h"

namespace hq::gen {
namespace {

// Halide reads the odd elements of a vector with a load that is one element off, which has to wait
// until the stores that it straddles reach the cache. This load matches them, and can be elided.
Expr with_whole_loads(const Expr& expr) {
  return replace(expr, [](const Expr& part) -> Expr {
    const auto* slice = part.as<ir::Shuffle>();
    if (slice == nullptr || !slice->is_slice() || slice->slice_stride() != 2) return {};
    const auto* load = slice->vectors[0].as<ir::Load>();
    const Expr base = load != nullptr ? dense_base(load->index) : Expr();
    if (!base.defined() || !ir::is_const_one(base)) return {};
    const Expr whole =
        ir::Load::make(load->type, load->name, ir::Ramp::make(0, 1, load->type.lanes()), {}, {},
                       load->predicate, {0, 0});
    return ir::Shuffle::make_slice(whole, slice->slice_begin() + 1, 2, part.type().lanes());
  });
}

// Halide rounds 256 bits at a time. LLVM joins these scalar calls into the widest vectors.
Expr with_wide_rounding(const Expr& expr) {
  return replace(expr, [](const Expr& part) -> Expr {
    const auto* call = ir::Call::as_intrinsic(part, {ir::Call::round});
    if (call == nullptr) return {};
    return ir::Call::make(part.type(), "llvm.roundeven.f32", {with_wide_rounding(call->args[0])},
                          ir::Call::PureExtern);
  });
}

// For x86 Halide turns a <= b into !(a > b), which is true of a NaN.
Expr with_ordered_comparisons(const Expr& expr) {
  return replace(expr, [](const Expr& part) -> Expr {
    const auto* call = ir::Call::as_intrinsic(part, {ir::Call::strict_le});
    if (call == nullptr) return {};
    const std::vector<Expr> args{with_ordered_comparisons(call->args[0]),
                                 with_ordered_comparisons(call->args[1])};
    return ir::Call::make(part.type(), ir::Call::strict_lt, args, ir::Call::PureIntrinsic) ||
           ir::Call::make(part.type(), ir::Call::strict_eq, args, ir::Call::PureIntrinsic);
  });
}

class Tuning : public ir::IRMutator {
 public:
  explicit Tuning(bool has_avx512) : has_avx512_(has_avx512) {}

 private:
  using IRMutator::visit;

  ir::Stmt visit(const ir::Store* store) override {
    Expr value = with_ordered_comparisons(with_whole_loads(store->value));
    if (has_avx512_) value = with_wide_rounding(value);
    return with_value(*store, value);
  }

  bool has_avx512_;
};

}  // namespace

ir::Stmt tune_for_x86(const ir::Stmt& stmt, const Halide::Target& target) {
  return Tuning(target.has_feature(Halide::Target::AVX512_Skylake)).mutate(stmt);
}

}  // namespace hq::gen
