// The tensors y that quantize_rms_norm and quantize_swiglu quantize, as docs/operators.md writes
// them.
#pragma once

#include <optional>

#include "tests/reference/array.h"

namespace reference {

struct NormInputs {
  Array x;
  Array gamma;
  std::optional<Array> residual = std::nullopt;
};

// h, which is x if there is no residual.
Array added_to_residual(const NormInputs& in);

Array normalized(const Array& h, const Array& gamma, float epsilon, float gamma_offset);

// Not yet narrowed.
float silu(float gate);

Array gated(const Array& x, std::optional<float> limit);

}  // namespace reference
