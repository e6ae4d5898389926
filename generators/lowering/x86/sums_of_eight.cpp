// Three levels of a tree of neighbours at once. Alone, each level has to cross the halves of AVX2's
// registers to put its sums back in order, which is slow. Together only the last one crosses.
#include <vector>

#include "lowering/common/ir.h"
#include "lowering/common/passes.h"

namespace hq::gen {
namespace {

// The leaves of a balanced tree of `count` terms. Fewer come back from anything else.
std::vector<Expr> leaves_of(const Expr& tree, int count) {
  const auto* sum = ir::Call::as_intrinsic(tree, {ir::Call::strict_add});
  if (count == 1 || sum == nullptr) return {tree};
  std::vector<Expr> leaves = leaves_of(sum->args[0], count / 2);
  for (const Expr& leaf : leaves_of(sum->args[1], count / 2)) leaves.push_back(leaf);
  return leaves;
}

// If each lane of `sum` adds eight neighbours in a buffer, all those terms in their order.
Expr terms_of(const Expr& sum) {
  const std::vector<Expr> leaves = leaves_of(sum, kEight);
  const auto* first = leaves[0].as<ir::Load>();
  const auto* ramp = first != nullptr ? first->index.as<ir::Ramp>() : nullptr;
  if (leaves.size() != kEight || ramp == nullptr || ramp->lanes % kEight != 0) return {};
  const auto index = [&](int offset, int stride, int lanes) {
    return ir::Ramp::make(ir::simplify(ramp->base + offset),
                          ir::make_const(ramp->base.type(), stride), lanes);
  };
  for (int n = 0; n < kEight; n++) {
    const auto* leaf = leaves[n].as<ir::Load>();
    if (leaf == nullptr || leaf->name != first->name ||
        !ir::equal(leaf->index, index(n, kEight, ramp->lanes))) {
      return {};
    }
  }
  const int lanes = kEight * ramp->lanes;
  return ir::Load::make(first->type.with_lanes(lanes), first->name, index(0, 1, lanes),
                        first->image, first->param, ir::const_true(lanes), {});
}

// Adds two picks from the 16 lanes of each pair of registers.
std::vector<Expr> add_picks(const std::vector<Expr>& registers, const std::vector<int>& left,
                            const std::vector<int>& right) {
  std::vector<Expr> sums;
  for (size_t n = 0; n < registers.size(); n += 2) {
    const std::vector<Expr> pair{registers[n], registers[n + 1]};
    sums.push_back(ir::Call::make(pair[0].type(), ir::Call::strict_add,
                                  {ir::Shuffle::make(pair, left), ir::Shuffle::make(pair, right)},
                                  ir::Call::PureIntrinsic));
  }
  return sums;
}

class Regrouping : public ir::IRMutator {
  using IRMutator::visit;

  ir::Stmt visit(const ir::Store* store) override {
    const Expr terms = terms_of(store->value);
    if (!terms.defined()) return store;
    std::vector<Expr> registers;
    for (int first = 0; first < terms.type().lanes(); first += kEight) {
      registers.push_back(ir::Shuffle::make_slice(terms, first, 1, kEight));
    }
    for (int level = 0; level < 2; level++) {
      registers = add_picks(registers, {0, 2, 8, 10, 4, 6, 12, 14}, {1, 3, 9, 11, 5, 7, 13, 15});
    }
    // Addition commutes, so one of these can be a blend.
    registers = add_picks(registers, {0, 1, 2, 3, 12, 13, 14, 15}, {4, 5, 6, 7, 8, 9, 10, 11});
    return with_value(*store, ir::Shuffle::make_concat(registers));
  }
};

}  // namespace

ir::Stmt add_eights_in_register_halves(const ir::Stmt& stmt) { return Regrouping().mutate(stmt); }

}  // namespace hq::gen
