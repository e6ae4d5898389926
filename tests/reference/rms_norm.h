// RMSNorm with quantization, one row at a time, as docs/operators.md writes it.
#pragma once

#include <halquant/halquant.h>

#include <optional>
#include <span>

#include "tests/reference/array.h"

namespace reference {

struct RmsNormInputs {
  Array x;
  Array gamma;
  std::optional<Array> beta;
  Array scale;
  Array offset;
};

float inverse_rms(std::span<const float> row, float epsilon);

Array rms_norm_quant(const RmsNormInputs& in, float epsilon, hq_dtype format);

}  // namespace reference
