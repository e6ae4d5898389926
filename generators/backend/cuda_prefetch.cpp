// A thread block that works in phases leaves the memory idle for most of its life. So while it
// reads its own rows, it has those of a later block fetched into the second-level cache.
#include "backend/backends.h"
#include "backend/ir.h"
#include "backend/ptx.h"

namespace hq::gen {
namespace {

using Halide::cast;

// No thread's unrolled accesses lie further apart in a row.
constexpr int kReach = 4096;

const Expr distance = ir::Variable::make(Halide::Int(64), "prefetch_distance");
const Expr end = ir::Variable::make(Halide::UInt(64), "prefetch_end");

class Prefetching : public ir::IRMutator {
 public:
  explicit Prefetching(const RowPrefetch& wanted) : wanted_(wanted) {}

 private:
  using IRMutator::visit;

  ir::Stmt visit(const ir::Store* store) override {
    ir::Stmt result = store;
    if (store->param.defined()) return result;
    replace(store->value, [&](const Expr& part) {
      const std::optional<MaskedLoad> input = as_masked_load(part);
      if (!input || input->load->name != wanted_.input.name()) return Expr();
      const auto [rest, constant] = split_off_constant(ir::simplify(dense_base(input->index)));
      const Expr start =
          reinterpret(Halide::Int(64), ir::Variable::make(Halide::Handle(), input->load->name));
      const int bytes = input->type.bytes();
      const Expr address = start + (rest + distance) * bytes + Expr(constant * bytes);
      const ir::Stmt fetch = ir::Evaluate::make(prefetch_to_l2(address));
      result = ir::Block::make(ir::IfThenElse::make(cast<uint64_t>(rest + distance) < end, fetch),
                               store);
      return Expr();
    });
    return result;
  }

  const RowPrefetch& wanted_;
};

}  // namespace

ir::Stmt add_row_prefetch(const ir::Stmt& kernel, const RowPrefetch& wanted) {
  return Prefetching(wanted).mutate(kernel);
}

// Only addresses between the first and the last row of the first matrix are touched.
ir::Stmt bind_row_prefetch(const ir::Stmt& launch, const RowPrefetch& wanted) {
  const Expr stride = cast<int64_t>(wanted.input.dim(2).stride());
  const Expr last = cast<uint64_t>(max(stride * (wanted.rows - 1) - kReach, 0));
  return ir::LetStmt::make("prefetch_distance", stride * wanted.rows_ahead,
                           ir::LetStmt::make("prefetch_end", last, launch));
}

}  // namespace hq::gen
