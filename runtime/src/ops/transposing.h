// Quantizing a matrix's transpose, and perhaps the matrix too, from at most two reads of it.
#pragma once

#include "ops/quantization.h"

namespace hq {

// In floats.
int64_t transposing_workspace(const hq_tensor& x, hq_block block, bool wants_direct);

// The job has `transposed` outputs, and x is not empty.
void run_transposing(const hq_context& context, const hq_tensor& x, const Quantization& job,
                     const hq_tensor& workspace);

}  // namespace hq
