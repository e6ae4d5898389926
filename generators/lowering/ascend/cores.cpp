// Core n of N takes the tasks n, n + N, n + 2N and so on.
#include "lowering/ascend/backend.h"
#include "lowering/common/ir.h"

namespace hq::gen::ascend {
namespace {

Expr core_query(const char* name) {
  return ir::Call::make(Halide::Int(32), name, {}, ir::Call::PureExtern);
}

// Turns the loops of one nest into lets that take a task's number apart.
class NestCollapser : public ir::IRMutator {
 public:
  explicit NestCollapser(const ir::For& outermost) {
    for (ir::Stmt stmt(&outermost); stmt.defined();) {
      if (const auto* let = stmt.as<ir::LetStmt>()) {
        inner_.insert(let->name);
        stmt = let->body;
      } else if (const auto* loop = stmt.as<ir::For>(); loop != nullptr && loop->is_parallel()) {
        for (const std::string& name : inner_) {
          if (ir::expr_uses_var(loop->extent, name)) {
            refuse("a parallel loop's extent must not change within its nest", loop->extent);
          }
        }
        inner_.insert(loop->name);
        steps_[loop->name] = Halide::cast<int64_t>(1);
        for (auto& [name, step] : steps_) step *= name == loop->name ? 1 : loop->extent;
        tasks *= loop->extent;
        stmt = loop->body;
      } else {
        stmt = {};
      }
    }
  }

  Expr tasks = Halide::cast<int64_t>(1);
  Expr task = ir::Variable::make(Halide::Int(64), "task");

 private:
  using IRMutator::visit;

  ir::Stmt visit(const ir::For* loop) override {
    if (!loop->is_parallel()) return IRMutator::visit(loop);
    if (!steps_.contains(loop->name)) {
      refuse("nothing but lets may come between parallel loops", Expr(loop->name));
    }
    const Expr index = Halide::cast<int>(task / steps_.at(loop->name) % loop->extent);
    return ir::LetStmt::make(loop->name, ir::simplify(loop->min + index), mutate(loop->body));
  }

  std::set<std::string> inner_;
  std::map<std::string, Expr> steps_;  // The tasks in one iteration of each loop.
};

class CoreSpreader : public ir::IRMutator {
  using IRMutator::visit;

  ir::Stmt visit(const ir::For* loop) override {
    if (!loop->is_parallel()) return IRMutator::visit(loop);
    NestCollapser nest(*loop);
    const Expr core = core_query(kCoreIndex);
    const Expr cores = core_query(kCoreCount);
    const Expr iteration = Halide::cast<int64_t>(ir::Variable::make(Halide::Int(32), kTaskLoop));
    const Expr iterations = Halide::cast<int>((nest.tasks - core + cores - 1) / cores);
    return ir::For::make(
        kTaskLoop, 0, ir::simplify(iterations), ir::ForType::Serial, Halide::Partition::Never,
        loop->device_api,
        ir::LetStmt::make("task", iteration * cores + core, nest.mutate(ir::Stmt(loop))));
  }
};

}  // namespace

ir::Stmt spread_over_cores(const ir::Stmt& stmt) { return CoreSpreader().mutate(stmt); }

}  // namespace hq::gen::ascend
