// The order of the passes for CUDA.
#include <functional>
#include <utility>

#include "lowering/common/ir.h"
#include "lowering/common/passes.h"
#include "lowering/cuda/variants.h"

namespace hq::gen {
namespace {

using ir::Stmt;

class Unguarding : public ir::IRMutator {
  using IRMutator::visit;

  Stmt visit(const ir::IfThenElse* guard) override {
    if (guard->else_case.defined()) refuse("a guard has two sides", guard->condition);
    return mutate(guard->then_case);
  }
};

class EachKernel : public ir::IRMutator {
 public:
  explicit EachKernel(std::function<Stmt(const ir::For*)> lower) : lower_(std::move(lower)) {}

 private:
  using IRMutator::visit;

  Stmt visit(const ir::For* loop) override {
    return ir::is_gpu(loop->for_type) ? lower_(loop) : IRMutator::visit(loop);
  }

  std::function<Stmt(const ir::For*)> lower_;
};

Stmt lower_kernel(Stmt kernel, const Expr& aligned, const GpuChoices& choices, PassCheck check) {
  const auto& rows = choices.row_prefetch;
  if (const auto& block = choices.block_prefetch) {
    kernel = check.changed("prefetching", kernel, add_block_prefetch(kernel, *block));
  }
  kernel = isolate_stores(fold_tall_grid(kernel));
  kernel = unswitch_loops(access_nibbles_as_bytes(kernel), choices.joins_choices);
  if (rows) kernel = check.changed("prefetching rows", kernel, add_row_prefetch(kernel, *rows));
  if (aligned.defined()) {
    kernel = check.changed("unmasking", kernel, add_interior_versions(kernel, aligned));
  }
  kernel = lower_vectors(kernel, !aligned.defined(), choices.early_addresses);
  if (choices.keeps_words) kernel = keep_halves_in_words(kernel);
  kernel = ir::common_subexpression_elimination(reduce_across_rows(prune_barriers(kernel)));
  kernel = wait_for_earlier_kernel(kernel);
  return rows ? bind_row_prefetch(kernel, *rows) : kernel;
}

}  // namespace

Stmt lower_for_cuda(const Stmt& stmt, const Expr& vectors_are_aligned, const GpuChoices& choices,
                    const std::optional<RowCounts>& counts, PassCheck check) {
  Stmt result = stmt;
  if (choices.drops_guards) {
    result = check.changed("dropping guards", result, EachKernel([](const ir::For* kernel) {
                                                        return Unguarding().mutate(Stmt(kernel));
                                                      }).mutate(result));
  }
  if (counts) result = skip_unused_tasks(result, *counts, go_to_next_task());
  result = EachKernel([&](const ir::For* kernel) {
             return lower_kernel(kernel, vectors_are_aligned, choices, check);
           }).mutate(result);
  const Expr limit =
      ir::Call::make(Halide::Int(32), kRegisterLimit, {choices.registers}, ir::Call::Extern);
  return ir::Block::make(ir::Evaluate::make(limit), result);
}

}  // namespace hq::gen
