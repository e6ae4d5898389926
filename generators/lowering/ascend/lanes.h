// How an expression changes over the lanes of a tile.
#pragma once

#include <Halide.h>

#include <map>

namespace hq::gen::ascend {

using Halide::Expr;

// A lane's place in its tile. They stand for the variables of the tile loops.
inline const Expr kRow = Halide::Internal::Variable::make(Halide::Int(32), "hq_row");
inline const Expr kColumn = Halide::Internal::Variable::make(Halide::Int(32), "hq_column");

// A value that is the same all along an axis has one lane there.
struct Shape {
  int rows = 1;
  int columns = 1;

  int count() const { return rows * columns; }
  bool operator==(const Shape&) const = default;
};

class LaneAnalysis : private Halide::Internal::IRMutator {
 public:
  // The part of `whole` over which `expr` changes.
  Shape shape_of(const Expr& expr, Shape whole);

  // Whether it is left to the scalar unit: it is the same in all lanes, reads no memory, and does
  // no floating-point arithmetic, which the vector unit alone is trusted with.
  bool is_scalar(const Expr& expr) { return traits(expr) == 0; }

 private:
  enum Trait : unsigned { kByRow = 1, kByColumn = 2, kNeedsTile = 4 };

  unsigned traits(const Expr& expr);
  using IRMutator::mutate;
  Expr mutate(const Expr& expr) override;

  std::map<Expr, unsigned, Halide::ExprCompare> known_;
  unsigned found_ = 0;
};

Expr at_lane(const Expr& expr, const Expr& row, const Expr& column);

// What `index` grows by from one lane to the next along kRow or kColumn, as an int64. Undefined if
// that is not the same everywhere.
Expr slope(const Expr& index, const Expr& axis);

// For how many of the `extent` lanes along `axis` a mask holds, at the start of the other axis.
// lowering/common/markers.h promises that those are the first ones.
Expr lanes_inside(const Expr& inside, const Expr& axis, int extent);

}  // namespace hq::gen::ascend
