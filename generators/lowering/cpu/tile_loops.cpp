// The loops over the rows of a tile on a CPU: they end with the tensor, and fetch ahead as they go.
#include <functional>
#include <map>
#include <stdexcept>
#include <string>
#include <vector>

#include "lowering/common/ir.h"
#include "lowering/common/passes.h"

namespace hq::gen {
namespace {

// Changes, in order, each step of an unrolled loop.
ir::Stmt each_step(const ir::Stmt& body, const std::function<ir::Stmt(const ir::Stmt&)>& change) {
  if (const auto* let = body.as<ir::LetStmt>()) {
    return ir::LetStmt::make(let->name, let->value, each_step(let->body, change));
  }
  if (const auto* block = body.as<ir::Block>()) {
    const ir::Stmt first = each_step(block->first, change);
    return ir::Block::make(first, each_step(block->rest, change));
  }
  return change(body);
}

// A choice on the kernel's flags leaves the loop only if nothing stands beside it.
ir::Stmt preceded(const ir::Stmt& step, std::vector<ir::Stmt> before) {
  if (const auto* choice = step.as<ir::IfThenElse>(); choice && choice->else_case.defined()) {
    return ir::IfThenElse::make(choice->condition, preceded(choice->then_case, before),
                                preceded(choice->else_case, before));
  }
  before.push_back(step);
  return ir::Block::make(before);
}

class Rewriting : public ir::IRMutator {
 public:
  explicit Rewriting(const TileLoop& wanted) : wanted_(wanted) {}

 private:
  using IRMutator::visit;

  ir::Stmt visit(const ir::For* loop) override {
    const Expr iteration = ir::Variable::make(Halide::Int(32), loop->name);
    if (loop->partition_policy != Halide::Partition::Never ||
        !loop->name.starts_with(wanted_.stage + ".")) {
      // The outermost of a name is the one that all outputs share.
      variables_.emplace(loop->name.substr(loop->name.rfind('.') + 1), iteration);
      return IRMutator::visit(loop);
    }
    variables_["member"] = iteration - loop->min;
    const Expr iterations = min(ir::substitute(variables_, wanted_.iterations), loop->extent);
    return ir::For::make(loop->name, loop->min, iterations, loop->for_type, loop->partition_policy,
                         loop->device_api, with_fetches(loop->body));
  }

  // Spread evenly: several in a row would wait for each other.
  ir::Stmt with_fetches(const ir::Stmt& body) const {
    size_t steps = 0;
    each_step(body, [&](const ir::Stmt& step) {
      steps++;
      return step;
    });
    size_t reached = 0;
    size_t fetched = 0;
    return each_step(body, [&](const ir::Stmt& step) {
      std::vector<ir::Stmt> due;
      for (reached++; fetched * steps < reached * wanted_.fetches.size(); fetched++) {
        const auto& [buffer, offset] = wanted_.fetches[fetched];
        due.push_back(prefetch(buffer, ir::substitute(variables_, offset), wanted_.cache_level));
      }
      return preceded(step, due);
    });
  }

  const TileLoop& wanted_;
  std::map<std::string, Expr> variables_;
};

}  // namespace

ir::Stmt rewrite_tile_loops(ir::Stmt stmt, const std::vector<TileLoop>& loops) {
  for (const TileLoop& loop : loops) {
    const ir::Stmt rewritten = Rewriting(loop).mutate(stmt);
    if (rewritten.same_as(stmt)) throw std::logic_error(loop.stage + " has no loop over a tile");
    stmt = rewritten;
  }
  return stmt;
}

}  // namespace hq::gen
