// Fetches into the second-level cache.
#include <map>
#include <string>

#include "lowering/common/ir.h"
#include "lowering/common/passes.h"
#include "lowering/cuda/ptx.h"

namespace hq::gen {
namespace {

using Halide::cast;

// No thread's unrolled accesses lie further apart in a row.
constexpr int kReach = 4096;

const Expr distance = ir::Variable::make(Halide::Int(64), "prefetch_distance");
const Expr end = ir::Variable::make(Halide::UInt(64), "prefetch_end");

Expr address_of(const std::string& buffer) {
  return reinterpret(Halide::Int(64), ir::Variable::make(Halide::Handle(), buffer));
}

// True, but only once the stored value is there. The assembler would otherwise be free to issue a
// prefetch among the loads that the thread waits for, which delays them.
Expr has_arrived(const ir::Store& store) {
  const Expr first = ir::Load::make(store.value.type().element_of(), store.name,
                                    lane_of(store.index, 0), {}, {}, ir::const_true(), {});
  return opaque(cast<uint32_t>(reinterpret(Halide::UInt(first.type().bits()), first))) != Expr(~0U);
}

// A thread block that works in phases leaves the memory idle for most of its life. So while it
// reads its own rows, it has those of a later block fetched.
class RowPrefetching : public ir::IRMutator {
 public:
  explicit RowPrefetching(const RowPrefetch& wanted) : wanted_(wanted) {}

 private:
  using IRMutator::visit;

  ir::Stmt visit(const ir::Store* store) override {
    ir::Stmt result = store;
    if (store->param.defined()) return result;
    replace(store->value, [&](const Expr& part) {
      const std::optional<MaskedLoad> input = as_masked_load(part);
      if (!input || input->load->name != wanted_.input.name()) return Expr();
      const auto [rest, constant] = split_off_constant(ir::simplify(dense_base(input->index)));
      const Expr start = address_of(input->load->name);
      const int bytes = input->type.bytes();
      const Expr address = start + (rest + distance) * bytes + Expr(constant * bytes);
      const ir::Stmt fetch = ir::Evaluate::make(prefetch_to_l2(address));
      const Expr wanted = cast<uint64_t>(rest + distance) < end && has_arrived(*store);
      result = ir::Block::make(store, ir::IfThenElse::make(wanted, fetch));
      return Expr();
    });
    return result;
  }

  const RowPrefetch& wanted_;
};

class BlockPrefetching : public ir::IRMutator {
 public:
  explicit BlockPrefetching(const BlockPrefetch& wanted) : wanted_(wanted) {}

 private:
  using IRMutator::visit;

  ir::Stmt visit(const ir::For* loop) override {
    // From the outside in.
    const std::string coordinate(1, "zybi"[indices_.size()]);
    indices_[coordinate] = ir::Variable::make(Halide::Int(32), loop->name);
    if (loop->for_type != ir::ForType::GPUThread) return IRMutator::visit(loop);
    const Expr fetch = prefetch_to_l2(address_of(wanted_.output) + wanted_.offset);
    const ir::Stmt first = ir::IfThenElse::make(wanted_.wanted, ir::Evaluate::make(fetch));
    return ir::For::make(loop->name, loop->min, loop->extent, loop->for_type,
                         loop->partition_policy, loop->device_api,
                         ir::Block::make(ir::substitute(indices_, first), loop->body));
  }

  const BlockPrefetch& wanted_;
  std::map<std::string, Expr> indices_;
};

}  // namespace

ir::Stmt add_block_prefetch(const ir::Stmt& kernel, const BlockPrefetch& wanted) {
  return BlockPrefetching(wanted).mutate(kernel);
}

ir::Stmt add_row_prefetch(const ir::Stmt& kernel, const RowPrefetch& wanted) {
  return RowPrefetching(wanted).mutate(kernel);
}

// Only addresses between the first and the last row of the first matrix are touched.
ir::Stmt bind_row_prefetch(const ir::Stmt& launch, const RowPrefetch& wanted) {
  const Expr stride = cast<int64_t>(wanted.input.dim(2).stride());
  const Expr last = cast<uint64_t>(max(stride * (wanted.rows - 1) - kReach, 0));
  return ir::LetStmt::make("prefetch_distance", stride * wanted.rows_ahead,
                           ir::LetStmt::make("prefetch_end", last, launch));
}

}  // namespace hq::gen
