// One factor for a whole tensor, which is given and not measured.
#pragma once

#include "pipeline/kernel.h"

namespace hq::gen {

class TensorFactor {
 public:
  // value / factor, or else value * factor. Its stages are added to `stages`.
  Expr apply(const Kernel& kernel, const Expr& divides, const Expr& value, Stages& stages);

 private:
  Func read(const Kernel& kernel, const Expr& divides);

  AnyTensor factor_{"factor"};
  AnyTensor factor_copy_{"factor_copy"};  // Written by also_store_if(), which saves a launch.
};

}  // namespace hq::gen
