// A choice on a kernel argument costs a GPU several instructions, and its compilers leave it inside
// the loops. On a CPU it hides a loop's divisions from divide_early().
#include <string>

#include "lowering/common/ir.h"
#include "lowering/common/passes.h"

namespace hq::gen {
namespace {

using ir::Stmt;

class Unswitching : public ir::IRMutator {
 public:
  explicit Unswitching(bool joins) : joins_(joins) {}

 private:
  using IRMutator::visit;

  // Only a choice on an argument has two sides, so nothing between the two can change it.
  Stmt visit(const ir::Block* block) override {
    const Stmt first = mutate(block->first);
    const Stmt rest = mutate(block->rest);
    const auto* one = first.as<ir::IfThenElse>();
    const auto* next = rest.as<ir::IfThenElse>();
    if (!joins_ || one == nullptr || next == nullptr || !one->else_case.defined() ||
        !next->else_case.defined() || !ir::equal(one->condition, next->condition)) {
      return ir::Block::make(first, rest);
    }
    return ir::IfThenElse::make(one->condition, ir::Block::make(one->then_case, next->then_case),
                                ir::Block::make(one->else_case, next->else_case));
  }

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

  bool joins_;
};

}  // namespace

Stmt unswitch_loops(const Stmt& kernel, bool joins) { return Unswitching(joins).mutate(kernel); }

}  // namespace hq::gen
