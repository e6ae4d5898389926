// A choice on a kernel argument costs a GPU several instructions, and its compilers leave it inside
// the loops. On a CPU it hides a loop's divisions from divide_early().
#include <string>

#include "lowering/common/ir.h"
#include "lowering/common/passes.h"

namespace hq::gen {
namespace {

using ir::Stmt;

class Unswitching : public ir::IRMutator {
  using IRMutator::visit;

  template <typename Wrap>
  static Stmt inside_choices(const Stmt& body, const std::string& name, const Wrap& wrap) {
    const auto* choice = body.as<ir::IfThenElse>();
    if (choice == nullptr || !choice->else_case.defined() ||
        ir::expr_uses_var(choice->condition, name)) {
      return wrap(body);
    }
    return ir::IfThenElse::make(choice->condition, inside_choices(choice->then_case, name, wrap),
                                inside_choices(choice->else_case, name, wrap));
  }

  Stmt visit(const ir::LetStmt* let) override {
    return inside_choices(mutate(let->body), let->name, [&](const Stmt& body) {
      return ir::LetStmt::make(let->name, let->value, body);
    });
  }

  Stmt visit(const ir::For* loop) override {
    if (ir::is_gpu(loop->for_type)) return IRMutator::visit(loop);
    return inside_choices(mutate(loop->body), loop->name, [&](const Stmt& body) {
      return ir::For::make(loop->name, loop->min, loop->extent, loop->for_type,
                           loop->partition_policy, loop->device_api, body);
    });
  }
};

}  // namespace

Stmt unswitch_loops(const Stmt& kernel) { return Unswitching().mutate(kernel); }

}  // namespace hq::gen
