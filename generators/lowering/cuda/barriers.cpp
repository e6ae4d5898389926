// Halide puts a barrier between any two stages of a thread block, even those that are empty or
// that only read shared memory.
#include <set>
#include <string>

#include "lowering/common/ir.h"
#include "lowering/common/passes.h"

namespace hq::gen {
namespace {

// Goes through a kernel in the order of its text.
class BarrierPruner : public ir::IRMutator {
 public:
  explicit BarrierPruner(int stores_in_all) : stores_in_all_(stores_in_all) {}

  int stores() const { return stores_; }

 private:
  using IRMutator::visit;

  ir::Stmt visit(const ir::Allocate* allocate) override {
    if (allocate->memory_type == Halide::MemoryType::GPUShared) shared_.insert(allocate->name);
    return IRMutator::visit(allocate);
  }

  Expr visit(const ir::Load* load) override {
    has_read_ = has_read_ || shared_.contains(load->name);
    return IRMutator::visit(load);
  }

  ir::Stmt visit(const ir::Store* store) override {
    if (shared_.contains(store->name)) {
      has_written_ = true;
      stores_++;
    }
    return IRMutator::visit(store);
  }

  ir::Stmt visit(const ir::Evaluate* evaluate) override {
    if (ir::Call::as_intrinsic(evaluate->value, {ir::Call::gpu_thread_barrier}) == nullptr) {
      return evaluate;
    }
    const bool will_write = in_loop_ || stores_ < stores_in_all_;
    if (!has_written_ && !(has_read_ && will_write)) return ir::Evaluate::make(0);
    has_read_ = has_written_ = false;
    return evaluate;
  }

  // A barrier in a part that may not run settles nothing for what follows.
  template <typename Node>
  ir::Stmt maybe_skipped(const Node* node) {
    const bool had_read = has_read_;
    const bool had_written = has_written_;
    ir::Stmt result = IRMutator::visit(node);
    has_read_ = has_read_ || had_read;
    has_written_ = has_written_ || had_written;
    return result;
  }

  ir::Stmt visit(const ir::IfThenElse* branch) override { return maybe_skipped(branch); }

  ir::Stmt visit(const ir::For* loop) override {
    if (ir::is_gpu(loop->for_type)) return IRMutator::visit(loop);
    // The second iteration starts with what the first one left unsettled.
    const ir::ScopedValue<bool> in_loop(in_loop_, true);
    maybe_skipped(loop);
    return maybe_skipped(loop);
  }

  std::set<std::string> shared_;
  int stores_in_all_;
  int stores_ = 0;
  bool has_read_ = false;  // Since the last barrier.
  bool has_written_ = false;
  bool in_loop_ = false;
};

}  // namespace

ir::Stmt prune_barriers(const ir::Stmt& kernel) {
  BarrierPruner counter(0);
  counter.mutate(kernel);
  return BarrierPruner(counter.stores()).mutate(kernel);
}

}  // namespace hq::gen
