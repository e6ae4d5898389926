#include "bench/harness/scheme.h"

namespace harness {

using halquant::Tensor;

int64_t columns_multiple(const Scheme& scheme) {
  return hq::info(hq::find_format(scheme.format)->codes).numbers_per_element();
}

hq_format format_of(const Scheme& scheme, const Tensor& codes) {
  return scheme.format == HQ_E4M3 ? codes.dtype : scheme.format;
}

halquant::QuantizeOptions options_of(const Scheme& scheme, const Arguments& call) {
  const bool has_codes = !call.outputs.empty();
  halquant::QuantizeOptions options(has_codes ? format_of(scheme, call.outputs[0]) : scheme.format);
  options.block = scheme.block;
  options.rule = scheme.rule;
  options.scale_layout = scheme.layout;
  options.scale = call.find(Pattern::kGivenScale);
  options.global_scale = call.find(Pattern::kGlobalScale);
  options.counts = call.find(Pattern::kCounts);
  if (!call.scratch.empty() && call.scratch[0].sizes[0] > 0) {
    options.workspace = call.scratch.data();
  }
  return options;
}

Arguments describe_quantize(const Scheme& scheme, const Tensor& x) {
  const Tensor one_float(nullptr, HQ_F32, {1}, x.device);
  Arguments call{{{x, Pattern::kValues}}, {}};
  if (scheme.given_scale) {
    call.inputs.push_back({one_float, Pattern::kGivenScale});
  } else if (scheme.block == hq::kWholeTensor ||
             (scheme.block == hq::kWholeRow &&
              halquant::quantize_workspace(x, options_of(scheme, call)).sizes[0] > 0)) {
    call.inputs[0].reads = 2;  // No code is known before the last value has been seen.
  }
  if (hq::find_format(scheme.format)->has_global_scale()) {
    call.inputs.push_back({one_float, Pattern::kGlobalScale});
  }
  const halquant::QuantizeOptions options = options_of(scheme, call);
  const halquant::Quantized out = halquant::quantize_outputs(x, options);
  call.outputs = {out.codes, out.scales};
  call.scratch = {halquant::quantize_workspace(x, options)};
  return call;
}

Operator quantize(const std::string& variant, Scheme scheme, Usage usage) {
  return {"quantize_" + variant, [scheme](const Tensor& x) { return describe_quantize(scheme, x); },
          [scheme](const halquant::Context& context, const Arguments& call) {
            const auto& [in, out, scratch] = call;
            halquant::quantize(context, in[0].tensor, {out[0], out[1]}, options_of(scheme, call));
          },
          usage, columns_multiple(scheme)};
}

}  // namespace harness
