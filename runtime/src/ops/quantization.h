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
  const hq_tensor* counts = nullptr;
  std::optional<QuantizedTensors> direct = {};
  std::optional<QuantizedTensors> transposed = {};
  // With `transposed`, the largest magnitudes of blocks that reach beyond a tile: [..., M, 1], or
  // for 128x128 one number, and [..., 1, N].
  const hq_tensor* row_maxima = nullptr;
  const hq_tensor* column_maxima = nullptr;
};

// For any block but the whole tensor.
void run_quantization(const hq_context& context, const hq_tensor& x, const Quantization& job);

// For whole rows, if they are short and the target has a kernel for that. Returns whether it ran.
bool try_short_rows(const hq_context& context, const hq_tensor& x, const Quantization& job);

// The rest is for every kernel that ends in a quantizer, whose `Signature` has the same fields.

// What an MX rule adds to a maximum's bits, so that its exponent goes up where the rule says.
int32_t exponent_carry(hq_rule rule, const DTypeInfo& codes);

template <typename Signature>
void set_rule(Signature& arguments, const Quantization& job) {
  arguments.divides = job.rule.divides();
  arguments.power_of_two = job.rule.is_power_of_two();
  arguments.amax_floor = job.rule.amax_floor;
  arguments.scale_max = job.rule.scale_max;
  arguments.exponent_carry = exponent_carry(job.rule.rule, info(job.blocking.format.codes));
}

// In the blocks that the kernels for `blocking` take.
Grid grid_for(const hq_tensor& values, const Blocking& blocking);

// Adds the scales of the values as they lie, with their padding.
OperandId add_scales(Grid& grid, const hq_tensor& scales, const Blocking& blocking);

}  // namespace hq
