// What the operators that take hq_quantize()'s options have in common.
#pragma once

#include "bench/harness/operators.h"
#include "runtime/src/formats.h"

namespace harness {

// How values become codes and scales.
struct Scheme {
  hq_format format = HQ_E4M3;
  hq_block block = hq::kDefaultBlock;
  hq_rule rule = HQ_RULE_DEFAULT;
  hq_scale_layout layout = HQ_SCALES_PLAIN;
  bool given_scale = false;
};

int64_t columns_multiple(const Scheme& scheme);

// A workload may put another dtype in the place of e4m3, and that is then the format.
hq_format format_of(const Scheme& scheme, const halquant::Tensor& codes);

// They point into `call`, to those of its tensors that are options.
halquant::QuantizeOptions options_of(const Scheme& scheme, const Arguments& call);

// The inputs are x, and then a given or a global scale. The outputs are the codes and the scales.
Arguments describe_quantize(const Scheme& scheme, const halquant::Tensor& x);

Operator quantize(const std::string& variant, Scheme scheme, Usage usage = {});

}  // namespace harness
