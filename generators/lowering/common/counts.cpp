// The padded rows of experts. Their counts are in device memory, so the kernel has to read them.
#include <utility>
#include <vector>

#include "lowering/common/ir.h"
#include "lowering/common/passes.h"

namespace hq::gen {
namespace {

using ir::Stmt;

class Skipping : public ir::IRMutator {
 public:
  Skipping(const RowCounts& counts, Stmt after_task)
      : counts_(counts), after_task_(std::move(after_task)) {}

 private:
  using IRMutator::visit;

  Stmt visit(const ir::For* loop) override {
    if (loop->for_type != ir::ForType::GPUBlock && loop->for_type != ir::ForType::Parallel) {
      return loop;
    }
    indices_.push_back(variable(loop->name));
    const size_t depth = indices_.size();
    Stmt body = mutate(loop->body);
    if (indices_.size() == depth) {
      const Expr first_row = indices_.at(1) * variable("rows_per_task");
      body =
          ir::IfThenElse::make(first_row < variable(kRowsInUse),
                               after_task_.defined() ? ir::Block::make(body, after_task_) : body);
    }
    if (depth > 1) return with_body(*loop, body);
    const Expr rows =
        either(counts_.are_given, counts_.rows_in_use(indices_[0]), Halide::Int(32).max());
    return ir::LetStmt::make("rows_per_task", counts_.rows_per_task,
                             with_body(*loop, ir::LetStmt::make(kRowsInUse, rows, body)));
  }

  const RowCounts& counts_;
  Stmt after_task_;
  std::vector<Expr> indices_;
};

}  // namespace

Stmt skip_unused_tasks(const Stmt& stmt, const RowCounts& counts, const Stmt& after_task) {
  return Skipping(counts, after_task).mutate(replace_everywhere(stmt, [](const Expr& part) {
    return as_marker(part, kRowsInUse) != nullptr ? variable(kRowsInUse) : Expr();
  }));
}

}  // namespace hq::gen
