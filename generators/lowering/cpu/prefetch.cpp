// Software prefetch on a CPU, spread evenly over the vectors of a stage.
#include <vector>

#include "lowering/common/ir.h"
#include "lowering/common/passes.h"

namespace hq::gen {
namespace {

class Prefetching : public ir::IRMutator {
 public:
  explicit Prefetching(const Prefetch& wanted) : wanted_(wanted) {}

 private:
  using IRMutator::visit;

  ir::Stmt visit(const ir::Store* store) override {
    if (store->name != wanted_.stage) return store;
    Expr index = store->name == wanted_.buffer ? store->index : Expr();
    Halide::Type type = store->value.type();
    replace(store->value, [&](const Expr& part) {
      const std::optional<MaskedLoad> input = as_masked_load(part);
      if (input && input->load->name == wanted_.buffer) {
        index = input->index;
        type = input->type;
      }
      return Expr();
    });
    if (!index.defined()) return store;
    std::vector<ir::Stmt> steps;
    for (int lane = 0; lane < type.lanes(); lane += kLineBytes / type.bytes()) {
      const Expr ahead = dense_base(index) + wanted_.distance + lane;
      steps.push_back(prefetch(wanted_.buffer, ahead * type.bytes(), wanted_.cache_level));
    }
    steps.emplace_back(store);
    return ir::Block::make(steps);
  }

  const Prefetch& wanted_;
};

}  // namespace

ir::Stmt prefetch(const std::string& buffer, const Expr& offset, int cache_level) {
  constexpr int kForReading = 0;
  constexpr int kData = 1;
  const int locality = cache_level == 1 ? 3 : 2;
  const Expr start = reinterpret(Halide::Int(64), ir::Variable::make(Halide::Handle(), buffer));
  const Expr address = reinterpret(Halide::Handle(), start + offset);
  return ir::Evaluate::make(ir::Call::make(Halide::Int(32), "llvm.prefetch.p0",
                                           {address, kForReading, locality, kData},
                                           ir::Call::Extern));
}

ir::Stmt add_prefetch(const ir::Stmt& stmt, const Prefetch& wanted) {
  return Prefetching(wanted).mutate(stmt);
}

}  // namespace hq::gen
