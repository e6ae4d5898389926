// Computes expressions for all the lanes of a tile at once. Each part is computed only over the
// axes along which it changes, and only once.
#pragma once

#include <map>

#include "lowering/ascend/builder.h"
#include "lowering/ascend/lanes.h"
#include "lowering/ascend/memory.h"
#include "lowering/ascend/ranges.h"

namespace hq::gen::ascend {

class Arithmetic {
 public:
  Arithmetic(Builder& builder, Memory& memory, Shape whole)
      : builder_(builder), memory_(memory), whole_(whole) {}

  Shape shape_of(const Expr& expr) { return lanes_.shape_of(expr, whole_); }

  // As one row of lanes, or their mask. `shape` must include the expression's own.
  Tile compute(const Expr& expr, Shape shape);

  // Runs one of the two. What is computed in either is not known afterwards.
  void branch(const Expr& condition, const std::function<void()>& if_true,
              const std::function<void()>& if_false = {});

 private:
  Tile own(const Expr& expr);
  Tile as_column(const Expr& expr, int rows);
  Tile lower(const Expr& expr);
  Tile lower_cast(const Expr& expr, const Expr& value);
  Tile lower_call(const Expr& expr, const ir::Call& call);
  Tile lower_select(const Expr& expr, const ir::Select& choice);
  Tile choose(const Expr& condition, const Expr& if_true, const Expr& if_false, Shape shape);
  Tile fill(const Expr& scalar, Shape shape);
  Tile binary(Code code, const Expr& expr, const Expr& left, const Expr& right);
  Tile combine(Code code, const Tile& left, const Expr& right, Shape shape);
  Tile extreme(Code code, const Expr& expr, const Expr& left, const Expr& right);
  Tile compare(Code code, const Expr& expr, const Expr& left, const Expr& right);
  Tile shift(Code code, const Expr& value, int bits);
  Tile wrap(const Tile& tile, Type type, const ir::ConstantInterval& range);
  bool looks_negative(const Expr& expr);

  Builder& builder_;
  Memory& memory_;
  Shape whole_;
  LaneAnalysis lanes_;
  std::map<Expr, Tile, ir::IRGraphDeepCompare> computed_;
  Ranges ranges_;
};

}  // namespace hq::gen::ascend
