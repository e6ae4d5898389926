// Narrowing a vector to bytes crosses registers. Where arithmetic narrows several, each one instead
// puts its first half into the even bytes and its second into the odd ones. Only the result is
// then put in order.
#include <set>

#include "lowering/common/ir.h"
#include "lowering/common/passes.h"
#include "lowering/x86/halves.h"

namespace hq::gen {
namespace {

Expr paired(const ir::Cast& narrowing, bool has_masks) {
  const int lanes = narrowing.type.lanes() / 2;
  const auto [words, high] = Halves::of(narrowing.value);
  const Expr first = ir::Shuffle::make_slice(words, 0, 1, lanes);
  const Expr second = ir::Shuffle::make_slice(words, lanes, 1, lanes);
  return reinterpret(narrowing.type, interleave_halves(first, second, high, has_masks));
}

class Pairing : public ir::IRMutator {
 public:
  explicit Pairing(bool has_masks) : has_masks_(has_masks) {}

 private:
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
        return paired(*conversion, has_masks_);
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
    return with_value(*store, ordered);
  }

  bool has_masks_;
};

}  // namespace

ir::Stmt in_byte_pairs(const ir::Stmt& stmt, const Halide::Target& target) {
  return Pairing(target.has_feature(Halide::Target::AVX512_Skylake)).mutate(stmt);
}

}  // namespace hq::gen
