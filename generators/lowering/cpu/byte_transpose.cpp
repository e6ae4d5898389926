// Transposes bytes with the one shuffle that every CPU has: zipping the halves of 16-byte lanes.
// Left to LLVM, a square of 16x16 takes three to four times as many instructions on AVX.
#include <vector>

#include "lowering/common/ir.h"
#include "lowering/common/passes.h"

namespace hq::gen {
namespace {

// In each 16 bytes, the first or the second halves of `left` and `right`, taking turns.
Expr zip(const Expr& left, const Expr& right, int half) {
  const int lanes = left.type().lanes();
  std::vector<int> indices(lanes);
  for (int lane = 0; lane < lanes; lane++) {
    const int within = lane % kSquareSide;
    indices[lane] = lane % 2 * lanes + (lane - within) + (half * kSquareSide + within) / 2;
  }
  return ir::Shuffle::make({left, right}, indices);
}

// Squares that lie below each other go side by side in a register. Each round rotates the eight
// bits of a byte's row and column by one, so four rounds exchange them.
Expr columns_of(const std::vector<Expr>& rows) {
  std::vector<Expr> registers;
  for (size_t first = 0; first < kSquareSide; first++) {
    std::vector<Expr> parts;
    for (size_t row = first; row < rows.size(); row += kSquareSide) parts.push_back(rows[row]);
    registers.push_back(ir::Shuffle::make_concat(parts));
  }
  for (int round = 0; round < 4; round++) {
    const std::vector<Expr> before = registers;
    for (int n = 0; n < kSquareSide; n++) {
      registers[n] = zip(before[n / 2], before[(n + kSquareSide) / 2], n % 2);
    }
  }
  return ir::Shuffle::make_concat(registers);
}

class Zipping : public ir::IRMutator {
  using IRMutator::visit;

  ir::Stmt visit(const ir::Store* store) override {
    const auto* rows = store->value.as<ir::Shuffle>();
    if (rows == nullptr || !rows->is_interleave() || rows->vectors.size() % kSquareSide != 0 ||
        rows->vectors[0].type() != Halide::UInt(8, kSquareSide)) {
      return store;
    }
    return with_value(*store, columns_of(rows->vectors));
  }
};

}  // namespace

ir::Stmt transpose_bytes_by_zipping(const ir::Stmt& stmt) { return Zipping().mutate(stmt); }

}  // namespace hq::gen
