// Dynamic quantization, as the operators that build on it call it.
#pragma once

#include <halquant/halquant.h>

#include <optional>

#include "ops/scales.h"

namespace hq {

// `scales` has a dimension for rows or tiles, and then one for blocks. With dtype int32 it is
// packed ue8m0, and has an entry for each row even with tiles.
struct QuantizedTensors {
  hq_tensor codes;
  hq_tensor scales;
};

// Already checked.
struct Quantization {
  hq_dtype format;
  Block block;
  hq_rule rule;
  float amax_floor;
  float scale_max;
  std::optional<QuantizedTensors> direct;
  std::optional<QuantizedTensors> transposed;
};

void run_quantization(const hq_context& context, const hq_tensor& x, const Quantization& job);

}  // namespace hq
