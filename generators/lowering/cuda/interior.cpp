// Most threads of an unaligned kernel are away from the edges, and their vectors often are aligned
// after all. One test then lets them run code with no masks.
#include <map>
#include <string>
#include <utility>

#include "lowering/common/ir.h"
#include "lowering/common/markers.h"
#include "lowering/common/passes.h"

namespace hq::gen {
namespace {

using ir::Stmt;

class StraightRunTest : public ir::IRVisitor {
 public:
  bool is_straight = true;

 private:
  using IRVisitor::visit;
  void visit(const ir::For* /*loop*/) override { is_straight = false; }
  // A team's threads meet in a shuffle, so they must not be in different versions of it.
  void visit(const ir::Store* store) override {
    for (const char* meeting : {kAcrossTeam, kAcrossRow}) {
      if (find_marker(store->value, meeting) != nullptr) is_straight = false;
    }
  }
  void visit(const ir::Evaluate* evaluate) override {
    if (ir::Call::as_intrinsic(evaluate->value, {ir::Call::gpu_thread_barrier}))
      is_straight = false;
  }
};

// Unrolled coordinates only grow, so if a buffer's last access is inside, all of them are.
class Unmasker : public ir::IRMutator {
 public:
  std::map<std::string, Expr> last_masks;

 private:
  using IRMutator::visit;

  Expr unmasked(const std::string& buffer, const ir::Call& call) {
    const int lanes = call.type.lanes();
    last_masks[buffer] = lane_of(call.args[0], lanes - 1);
    std::vector<Expr> args = call.args;
    args[0] = ir::const_true(lanes);
    return marker(call.type, call.name.c_str(), args);
  }

  Stmt visit(const ir::Store* store) override {
    Expr value = replace(store->value, [&](const Expr& part) {
      const std::optional<MaskedLoad> input = as_masked_load(part);
      if (!input || part.type().is_scalar()) return Expr();
      return unmasked(input->load->name, *part.as<ir::Call>());
    });
    const ir::Call* call = as_marker(value, kStoreIf);
    if (call != nullptr && value.type().is_vector()) value = unmasked(store->name, *call);
    return with_value(*store, value);
  }

  Stmt visit(const ir::LetStmt* let) override {
    const Stmt body = mutate(let->body);
    for (auto& [buffer, mask] : last_masks)
      mask = ir::graph_substitute(let->name, let->value, mask);
    return ir::LetStmt::make(let->name, let->value, body);
  }
};

// They free nothing on a GPU, and cannot stand in both versions.
class FreeRemover : public ir::IRMutator {
  using IRMutator::visit;
  Stmt visit(const ir::Free* /*free*/) override { return ir::Evaluate::make(0); }
};

class Versioner : public ir::IRMutator {
 public:
  explicit Versioner(Expr vectors_are_aligned) : aligned_(std::move(vectors_are_aligned)) {}

  using IRMutator::mutate;
  Stmt mutate(const Stmt& stmt) override {
    if (!stmt.defined()) return stmt;
    StraightRunTest test;
    stmt.accept(&test);
    if (!test.is_straight) return IRMutator::mutate(stmt);
    Unmasker unmasker;
    const Stmt interior = unmasker.mutate(stmt);
    if (unmasker.last_masks.empty()) return stmt;
    Expr whole = aligned_;
    for (const auto& [buffer, mask] : unmasker.last_masks) whole = whole && mask;
    return ir::IfThenElse::make(whole, interior, stmt);
  }

 private:
  Expr aligned_;
};

}  // namespace

Stmt add_interior_versions(const Stmt& kernel, const Expr& vectors_are_aligned) {
  const Stmt without_frees = FreeRemover().mutate(kernel);
  const Stmt result = Versioner(vectors_are_aligned).mutate(without_frees);
  return result.same_as(without_frees) ? kernel : result;
}

}  // namespace hq::gen
