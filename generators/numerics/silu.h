// SiLU, g / (1 + exp(-g)).
#pragma once

#include "numerics/codecs.h"

namespace hq::gen {

// Narrowed to `dtype`, which `gate` came from. For f16 and bf16 that is what eager PyTorch gives on
// a CPU, for every input.
Expr narrowed_silu(const Codecs& codecs, hq_dtype dtype, const Expr& gate);

}  // namespace hq::gen
