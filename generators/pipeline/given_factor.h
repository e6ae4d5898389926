// A factor that a kernel is given, and does not measure.
#pragma once

#include "pipeline/kernel.h"

namespace hq::gen {

class GivenFactor {
 public:
  Expr of_tensor() { return Kernel::only_f32(factor_); }

  // It is 1 if there is none.
  Expr of_block(const Kernel& kernel) {
    const Expr given = kernel.number(factor_, {HQ_F32}, kernel.block_exists());
    return select(factor_.is_present() && kernel.block_exists(), given, 1.F);
  }

  // value / factor, or else value * factor. Its stages are added to `stages`.
  Expr apply(const Kernel& kernel, const Expr& factor, const Expr& divides, const Expr& value,
             Stages& stages);

 private:
  Func parts_of(const Kernel& kernel, const Expr& factor, const Expr& divides);

  AnyTensor factor_{"factor"};
  AnyTensor factor_copy_{"factor_copy"};  // Written by also_store_if(), which saves a launch.
};

}  // namespace hq::gen
