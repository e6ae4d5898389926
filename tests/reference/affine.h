// Affine fake quantization, one element at a time, as docs/operators.md writes it.
#pragma once

#include <halquant/halquant.h>

#include "tests/reference/array.h"

namespace reference {

struct AffineInputs {
  Array x;
  Array dy;
  Array scale = {};  // the per-tensor form has these two in its options
  Array zero_point = {};
};

struct AffineOutputs {
  Array y;
  Array dx;
};

AffineOutputs affine(const AffineInputs& in, const hq_per_channel_affine_options& options);
AffineOutputs affine(const AffineInputs& in, const hq_per_tensor_affine_options& options);

}  // namespace reference
