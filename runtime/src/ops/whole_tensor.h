// One scale for a whole tensor: measuring it, and encoding under it. The arguments are checked.
#pragma once

#include <halquant/halquant.h>

#include "ops/quantization.h"

namespace hq {

// The floats of workspace that measuring x takes.
int64_t partial_maxima(const hq_tensor& x);

// Writes the scale, and the factor that the rule divides or multiplies by.
void measure_scale(const hq_context& context, const hq_tensor& x, const ScaleRule& rule,
                   const hq_tensor& workspace, const hq_tensor& factor, const hq_tensor& scale);

// With no `factor`, the plain cast. `factor_copy` may be NULL too.
struct Factor {
  const hq_tensor* factor = nullptr;
  bool divides = false;
  const hq_tensor* factor_copy = nullptr;
};

void run_encode(const hq_context& context, const hq_tensor& x, const Factor& factor,
                const hq_tensor& codes);

}  // namespace hq
