// Dynamic quantization, once its arguments are checked.
#pragma once

#include <halquant/halquant.h>

#include <optional>

#include "ops/scales.h"

namespace hq {

// How a largest magnitude becomes a scale. A format with a formula of its own has the default rule.
struct ScaleRule {
  hq_rule rule;
  float amax_floor;
  float scale_max;

  bool divides() const { return rule == HQ_RULE_DIVIDE; }
  bool is_power_of_two() const { return rule == HQ_RULE_POW2; }
};

// `scales` has a dimension for rows or tiles, and then one for blocks. With dtype int32 it is
// packed ue8m0, and has an entry for each row even with tiles.
struct QuantizedTensors {
  hq_tensor codes;
  hq_tensor scales;
};

struct Quantization {
  Blocking blocking;
  ScaleRule rule;
  const hq_tensor* global_scale = nullptr;
  std::optional<QuantizedTensors> direct = {};
  std::optional<QuantizedTensors> transposed = {};
};

// For any block but the whole tensor.
void run_quantization(const hq_context& context, const hq_tensor& x, const Quantization& job);

// hq_quantize_outputs() and hq_quantize(), for the presets.
void describe_quantized(const hq_tensor* x, const hq_quantize_options* options, hq_tensor* codes,
                        hq_tensor* scales);
void quantize(const hq_context* context, const hq_tensor* x, const hq_quantize_options* options,
              const hq_tensor* codes, const hq_tensor* scales);

}  // namespace hq
