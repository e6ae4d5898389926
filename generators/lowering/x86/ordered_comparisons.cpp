// a <= b as a < b || a == b, which is false of a NaN.
#include "lowering/common/ir.h"
#include "lowering/common/passes.h"

namespace hq::gen {
namespace {

Expr as_less_or_equal(const Expr& part) {
  const auto* call = ir::Call::as_intrinsic(part, {ir::Call::strict_le});
  if (call == nullptr) return {};
  const std::vector<Expr> args{replace(call->args[0], as_less_or_equal),
                               replace(call->args[1], as_less_or_equal)};
  return ir::Call::make(part.type(), ir::Call::strict_lt, args, ir::Call::PureIntrinsic) ||
         ir::Call::make(part.type(), ir::Call::strict_eq, args, ir::Call::PureIntrinsic);
}

}  // namespace

ir::Stmt keep_comparisons_ordered(const ir::Stmt& stmt) {
  return replace_in_stores(stmt, as_less_or_equal);
}

}  // namespace hq::gen
