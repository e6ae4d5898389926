// Under dependent launch a kernel starts while the one before it still runs, and works out its
// addresses meanwhile. runtime/src/cuda/variants.h has the other half.
#include "lowering/common/ir.h"
#include "lowering/common/passes.h"
#include "lowering/cuda/ptx.h"

namespace hq::gen {
namespace {

using ir::Stmt;

class Waiting : public ir::IRMutator {
  using IRMutator::visit;

  Stmt visit(const ir::For* loop) override {
    if (loop->for_type != ir::ForType::GPUThread) return IRMutator::visit(loop);
    return ir::Block::make(ir::Evaluate::make(wait_for_dependencies()), loop);
  }

  // Only a count is read outside the threads' loops.
  Expr visit(const ir::Load* load) override {
    return ir::Call::make(load->type, ir::Call::return_second, {wait_for_dependencies(), load},
                          ir::Call::Intrinsic);
  }
};

}  // namespace

Stmt wait_for_earlier_kernel(const Stmt& kernel) { return Waiting().mutate(kernel); }

}  // namespace hq::gen
