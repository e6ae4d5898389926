// Software prefetch on a CPU, spread evenly over the vector stores to the outputs.
#include <set>
#include <vector>

#include "backend/backends.h"
#include "backend/ir.h"

namespace hq::gen {
namespace {

class Prefetches : public ir::IRMutator {
 public:
  explicit Prefetches(const std::map<std::string, Expr>& distances) : distances_(distances) {}

 private:
  using IRMutator::visit;

  ir::Stmt visit(const ir::Store* store) override {
    const std::optional<MaskedStore> masked = as_masked_store(*store);
    if (!masked || masked->index.type().is_scalar()) return store;
    std::vector<ir::Stmt> steps;
    std::set<std::string> seen;
    const auto fetch_ahead = [&](const std::string& buffer, Halide::Type type, const Expr& index) {
      const auto distance = distances_.find(buffer);
      if (distance == distances_.end() || !seen.insert(buffer).second) return;
      for (int lane = 0; lane < type.lanes(); lane += kLineBytes / type.bytes()) {
        steps.push_back(prefetch(buffer, (dense_base(index) + distance->second + lane) * type.bytes()));
      }
    };
    replace(masked->value, [&](const Expr& part) {
      if (const auto input = as_masked_load(part)) fetch_ahead(input->load->name, input->type, input->index);
      return Expr();
    });
    fetch_ahead(store->name, masked->value.type(), masked->index);
    steps.emplace_back(store);
    return ir::Block::make(steps);
  }

  static ir::Stmt prefetch(const std::string& buffer, const Expr& offset) {
    constexpr int kForReading = 0;
    constexpr int kToSecondLevel = 2;
    constexpr int kData = 1;
    const Expr start = reinterpret(Halide::Int(64), ir::Variable::make(Halide::Handle(), buffer));
    const Expr address = reinterpret(Halide::Handle(), start + offset);
    return ir::Evaluate::make(ir::Call::make(Halide::Int(32), "llvm.prefetch.p0",
                                             {address, kForReading, kToSecondLevel, kData},
                                             ir::Call::Extern));
  }

  static constexpr int kLineBytes = 64;
  const std::map<std::string, Expr>& distances_;
};

}  // namespace

ir::Stmt add_prefetches(const ir::Stmt& stmt, const std::map<std::string, Expr>& distances) {
  return Prefetches(distances).mutate(stmt);
}

}  // namespace hq::gen
