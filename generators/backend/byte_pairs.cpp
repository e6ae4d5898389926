// Narrowing a vector to bytes crosses registers. Where arithmetic narrows several, each one instead
// puts its first half into the even bytes and its second into the odd ones, with a shift and a
// mask. Only the result is then put in order.
#include <set>

#include "backend/backends.h"
#include "backend/ir.h"

namespace hq::gen {
namespace {

Expr paired(const ir::Cast& narrowing) {
  const int lanes = narrowing.type.lanes() / 2;
  const Expr words = Halide::cast(Halide::UInt(16, 2 * lanes), narrowing.value);
  const auto half = [&](int first) { return ir::Shuffle::make_slice(words, first, 1, lanes); };
  return reinterpret(narrowing.type, (half(0) & 0xFF) | (half(lanes) << 8));
}

class Pairing : public ir::IRMutator {
  using IRMutator::visit;

  ir::Stmt visit(const ir::Store* store) override {
    const int lanes = store->value.type().lanes();
    if (store->value.type().bits() != 8 || lanes == 1) return store;
    std::set<Expr, ir::IRGraphDeepCompare> narrowings;
    bool has_other_vectors = false;
    const Expr bytes = replace(store->value, [&](const Expr& part) -> Expr {
      if (part.type().is_scalar() || part.as<ir::Broadcast>() != nullptr) return part;
      const auto* conversion = part.as<ir::Cast>();
      if (conversion != nullptr && part.type().bits() == 8 &&
          conversion->value.type().bits() == 16) {
        narrowings.insert(part);
        return paired(*conversion);
      }
      has_other_vectors = has_other_vectors || part.type().bits() > 8 ||
                          part.as<ir::Load>() != nullptr || part.as<ir::Shuffle>() != nullptr ||
                          part.as<ir::Variable>() != nullptr;
      return {};
    });
    if (has_other_vectors || narrowings.size() < 2) return store;
    const Expr ordered =
        ir::Shuffle::make_concat({ir::Shuffle::make_slice(bytes, 0, 2, lanes / 2),
                                  ir::Shuffle::make_slice(bytes, 1, 2, lanes / 2)});
    return ir::Store::make(store->name, ordered, store->index, store->param, store->predicate,
                           store->alignment);
  }
};

}  // namespace

ir::Stmt in_byte_pairs(const ir::Stmt& stmt) { return Pairing().mutate(stmt); }

}  // namespace hq::gen
