// Scales that one pass cannot know: that of a whole tensor, and those of very long rows. They are
// measured first, and the codes follow. The arguments are checked.
#pragma once

#include "ops/quantization.h"

namespace hq {

// The floats of workspace that measuring x takes, as a whole or row by row.
int64_t partial_maxima(const hq_tensor& x);
int64_t partial_maxima_of_rows(const hq_tensor& x);

// Writes one f32.
void measure_maximum(const hq_context& context, const hq_tensor& x, const hq_tensor& workspace,
                     const hq_tensor& maximum);

// Each writes the scales, and the factors that the rule divides or multiplies by.
void measure_scale(const hq_context& context, const hq_tensor& x, const ScaleRule& rule,
                   const hq_tensor& workspace, const hq_tensor& factor, const hq_tensor& scale);
void measure_row_scales(const hq_context& context, const hq_tensor& x, const ScaleRule& rule,
                        const hq_tensor& workspace, const hq_tensor& factors,
                        const hq_tensor& scales);

// With no `factor`, the plain cast. `factor_copy` may be NULL too.
struct Factor {
  const hq_tensor* factor = nullptr;
  bool divides = false;
  const hq_tensor* factor_copy = nullptr;
  bool is_per_row = false;
};

void run_encode(const hq_context& context, const hq_tensor& x, const Factor& factor,
                const hq_tensor& codes);

}  // namespace hq
