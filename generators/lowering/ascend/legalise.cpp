// What has no rewrite here is left for the verifier to refuse.
#include <deque>

#include "lowering/ascend/builder.h"
#include "lowering/ascend/passes.h"

namespace hq::gen::ascend {
namespace {

// The types to pass through on the shortest way, the last being `to`. Each one before that is wider
// than the narrow end, and so holds its integers exactly.
std::vector<Type> conversion_path(const Chip& chip, Type from, Type to) {
  const int narrowest = std::min(from.bits(), to.bits());
  for (std::deque<std::vector<Type>> paths{{from}}; !paths.empty(); paths.pop_front()) {
    for (const auto& [source, next] : chip.conversions) {
      std::vector<Type> path = paths.front();
      if (source != path.back() || std::ranges::count(path, next) > 0) continue;
      path.push_back(next);
      if (next == to) return {path.begin() + 1, path.end()};
      if (next.bits() > narrowest) paths.push_back(path);
    }
  }
  return {to};
}

// From equality alone: a <= b is min(a, b) == a.
Tile compare_words(Builder& builder, Code code, const Tile& left, const Tile& right) {
  using enum Code;
  if (code == kNotEqual) return builder.invert_mask(builder.compare(kEqual, left, right));
  const Tile least = builder.compute(kMin, {left, right});
  if (code == kLessOrEqual) return builder.compare(kEqual, least, left);
  return builder.invert_mask(builder.compare(kEqual, least, right));
}

// Halide has dropped the comparisons for which the next number would overflow.
Tile compare_words(Builder& builder, Code code, const Tile& left, const Expr& right) {
  using enum Code;
  const Expr bound = Halide::Internal::simplify(right + (code == kLess      ? -1
                                                         : code == kGreater ? 1
                                                                            : 0));
  const Code towards = code == kLess || code == kLessOrEqual ? kMax : kMin;
  return builder.compare(kEqual, builder.compute(towards, {left}, bound), bound);
}

Tile compare_integers(Builder& builder, const Op& op) {
  const Tile& left = op.operands[0];
  if (left.type == kIntLane) {
    return op.scalar.defined() ? compare_words(builder, op.code, left, op.scalar)
                               : compare_words(builder, op.code, left, op.operands.at(1));
  }
  const Tile exact = builder.convert(kFloatLane, left);
  if (!op.scalar.defined()) {
    return builder.compare(op.code, exact, builder.convert(kFloatLane, op.operands.at(1)));
  }
  return builder.compare(op.code, exact,
                         Halide::Internal::simplify(Halide::cast<float>(op.scalar)));
}

// Adds instructions that the chip has, and says whether it knew any.
bool rewrite(Builder& builder, const Chip& chip, const Op& op) {
  if (!op.result || op.operands.empty()) return false;
  const Tile& first = op.operands[0];
  if (op.code == Code::kConvert && !first.type.is_float() && !op.result->type.is_float()) {
    Tile tile = first;
    for (const Type type : conversion_path(chip, first.type, op.result->type)) {
      tile = builder.convert(type, tile);
    }
  } else if (is_comparison(op.code) && first.type.is_int()) {
    compare_integers(builder, op);
  } else {
    return false;
  }
  std::optional<Tile>& last = builder.block().back().result;
  last = op.result->as(last.value_or(*op.result).type);
  return true;
}

void legalise_block(Builder& builder, const Chip& chip, Block block) {
  for (Op& op : block) {
    op.body = builder.nested([&] { legalise_block(builder, chip, std::move(op.body)); });
    op.otherwise = builder.nested([&] { legalise_block(builder, chip, std::move(op.otherwise)); });
    if (!chip.has(op) && rewrite(builder, chip, op)) continue;
    if (const std::optional<Tile> scratch = Chip::scratch_for(op)) {
      op.scratch = builder.program().new_tile(scratch->type, scratch->rows, scratch->columns);
    }
    builder.add(std::move(op));
  }
}

}  // namespace

void legalise(Program& program, const Chip& chip) {
  Builder builder(program);
  legalise_block(builder, chip, std::exchange(program.body, {}));
}

}  // namespace hq::gen::ascend
