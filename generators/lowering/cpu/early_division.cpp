// Starts a loop's divisions one step before their quotients are used. Otherwise all that follows a
// division waits in the core's queues, which fill up before the next step can begin.
#include <map>
#include <string>
#include <vector>

#include "lowering/common/ir.h"
#include "lowering/common/passes.h"

namespace hq::gen {
namespace {

using ir::Stmt;

// Takes the divisions out of a step, and leaves variables in their places.
class Quotients : public ir::IRMutator {
 public:
  std::vector<Expr> values;

  std::string name(size_t n) const { return prefix_ + std::to_string(n); }

 private:
  using IRMutator::visit;

  // A division must not leave the test that guards its loads.
  Stmt visit(const ir::IfThenElse* test) override { return test; }
  Stmt visit(const ir::For* loop) override { return loop; }

  Stmt visit(const ir::LetStmt* let) override {
    const size_t first_inside = values.size();
    Stmt result = IRMutator::visit(let);
    for (size_t n = first_inside; n < values.size(); n++) {
      values[n] = ir::Let::make(let->name, let->value, values[n]);
    }
    return result;
  }

  Stmt visit(const ir::Store* store) override {
    std::map<Expr, size_t, ir::IRGraphDeepCompare> numbers;
    const Expr value = replace(store->value, [&](const Expr& part) -> Expr {
      if (part.type().is_scalar()) return part;
      if (ir::Call::as_intrinsic(part, {ir::Call::strict_div}) == nullptr) return {};
      const auto [known, is_new] = numbers.emplace(part, values.size());
      if (is_new) values.push_back(part);
      return ir::Variable::make(part.type(), name(known->second));
    });
    return with_value(*store, value);
  }

  std::string prefix_ = ir::unique_name("quotient") + ".";
};

// One more step, with a test at either end, is less code than a prologue and an epilogue.
Stmt skewed(const ir::For& loop) {
  Quotients quotients;
  const Stmt rest = quotients.mutate(loop.body);
  if (quotients.values.empty()) return &loop;

  const std::string held = ir::unique_name("quotients");
  const std::string counter = loop.name + ".early";
  const Expr step = ir::Variable::make(Halide::Int(32), counter);
  const auto at = [&](const Expr& index, const Expr& exists, const Stmt& work) {
    return ir::IfThenElse::make(exists, ir::LetStmt::make(loop.name, index, work));
  };
  std::vector<Stmt> divisions;
  std::vector<Expr> earlier;
  int floats = 0;
  for (const Expr& value : quotients.values) {
    const Expr place = ir::Ramp::make(floats, 1, value.type().lanes());
    const Expr all = ir::const_true(value.type().lanes());
    divisions.push_back(ir::Store::make(held, value, place, {}, all, {}));
    earlier.push_back(ir::Load::make(value.type(), held, place, {}, {}, all, {}));
    floats += value.type().lanes();
  }
  Stmt both = ir::Block::make(at(step, step < loop.min + loop.extent, ir::Block::make(divisions)),
                              at(step - 1, step > loop.min, rest));
  for (size_t n = 0; n < earlier.size(); n++) {
    both = ir::LetStmt::make(quotients.name(n), earlier[n], both);
  }
  const Stmt steps = ir::For::make(counter, loop.min, loop.extent + 1, loop.for_type,
                                   loop.partition_policy, loop.device_api, both);
  return ir::Allocate::make(held, Halide::Float(32), Halide::MemoryType::Stack, {floats},
                            ir::const_true(), ir::Block::make(steps, ir::Free::make(held)));
}

// `cases` is a loop, or what unswitch_loops() makes of one.
Stmt each_skewed(const Stmt& cases) {
  const auto* choice = cases.as<ir::IfThenElse>();
  if (choice == nullptr) return skewed(*cases.as<ir::For>());
  return ir::IfThenElse::make(choice->condition, each_skewed(choice->then_case),
                              each_skewed(choice->else_case));
}

class Skewing : public ir::IRMutator {
 public:
  explicit Skewing(const std::string& loop) : name_(loop) {}

 private:
  using IRMutator::visit;

  Stmt visit(const ir::For* loop) override {
    if (loop->name != name_) return IRMutator::visit(loop);
    // The copy that keeps its masks also keeps this mark.
    if (loop->partition_policy == Halide::Partition::Never) return loop;
    return each_skewed(unswitch_loops(loop));
  }

  const std::string& name_;
};

}  // namespace

Stmt divide_early(const Stmt& stmt, const std::string& loop) { return Skewing(loop).mutate(stmt); }

}  // namespace hq::gen
