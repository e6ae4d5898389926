// The bounds of integer expressions. Halide knows none for bit operations, which would cost several
// instructions after most of what follows them.
#pragma once

#include <map>

#include "lowering/common/ir.h"

namespace hq::gen::ascend {

class Ranges {
 public:
  ir::ConstantInterval of(const Expr& expr);

 private:
  ir::ConstantInterval of_call(const ir::Call& call);

  std::map<Expr, ir::ConstantInterval, Halide::ExprCompare> known_;
};

// The same value from operations that the chips have. Undefined if this is not such a call.
Expr in_simpler_terms(const ir::Call& call);

}  // namespace hq::gen::ascend
