// Quantization-aware training, one element at a time, as docs/operators.md writes it.
#pragma once

#include <halquant/halquant.h>

#include "tests/reference/array.h"

namespace reference {

// The per-tensor gradient is summed in pieces of this many terms, and then over the pieces.
inline constexpr int64_t kTermsAPiece = 8192;

// The symmetric operators have no `offset` or `doffset`.
struct QatInputs {
  Array weight;
  Array g;
  Array scale;
  Array offset = {};
};

struct QatOutputs {
  Array y;
  Array dw;
  Array dscale;
  Array doffset;
};

// Uninitialised, in the dtypes and shapes that go with the inputs.
QatOutputs qat_outputs_for(const QatInputs& in);

QatOutputs qat_per_channel(const QatInputs& in, const hq_qat_symmetric_options& options);
QatOutputs qat_per_tensor(const QatInputs& in, const hq_qat_symmetric_options& options);
QatOutputs qat_per_group(const QatInputs& in, const hq_qat_asymmetric_options& options);

}  // namespace reference
