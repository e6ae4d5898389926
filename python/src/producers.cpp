// The operators that quantize the result of RMSNorm or SwiGLU.
#include <nanobind/stl/optional.h>

#include <optional>

#include "call.h"
#include "operators.h"
#include "quantization.h"
#include "single.h"

namespace halquant::python {
namespace {

struct RmsNorm {
  nb::handle gamma;
  nb::handle residual;
  double epsilon;
  double gamma_offset;
};

void run_rms_norm(Call& call, const Array& x, const RmsNorm& norm, Quantization& quantization,
                  const Quantized& out, const Array& y) {
  hq_quantize_rms_norm_options options = HQ_QUANTIZE_RMS_NORM_OPTIONS_INIT;
  options.epsilon = single(norm.epsilon);
  options.gamma_offset = single(norm.gamma_offset);
  const Array gamma = call.input("gamma", norm.gamma);
  const Array residual = call.optional_output("residual", norm.residual);
  hq_tensor workspace;
  call.check(
      hq_quantize_rms_norm_workspace(&x.tensor, &quantization.options(), y.if_given(), &workspace));
  call.run(hq_quantize_rms_norm, x, gamma, residual, options, quantization.options_with(workspace),
           out.codes, out.scales, y);
}

template <bool kReturnsNorm>
nb::tuple quantize_add_rms_norm(nb::handle values, nb::handle gamma, nb::handle residual,
                                double epsilon, double gamma_offset, const nb::args& options) {
  Call call(values);
  const Array x = call.input("x", values);
  Quantization quantization(call, options);
  const Quantized out = quantization.allocate(x.tensor);
  const Array y = kReturnsNorm ? call.allocate_like(x) : Array{};
  run_rms_norm(call, x, {gamma, residual, epsilon, gamma_offset}, quantization, out, y);
  return kReturnsNorm ? nb::make_tuple(out.codes.object, out.scales.object, y.object)
                      : nb::make_tuple(out.codes.object, out.scales.object);
}

template <bool kReturnsNorm>
nb::tuple quantize_rms_norm(nb::handle values, nb::handle gamma, double epsilon,
                            double gamma_offset, const nb::args& options) {
  return quantize_add_rms_norm<kReturnsNorm>(values, gamma, nb::none(), epsilon, gamma_offset,
                                             options);
}

void quantize_rms_norm_into(nb::handle values, nb::handle codes, nb::handle scales, nb::handle y,
                            nb::handle gamma, nb::handle residual, double epsilon,
                            double gamma_offset, const nb::args& options) {
  Call call(values);
  const Array x = call.input("x", values);
  Quantization quantization(call, options);
  const Quantized out = quantization.outputs(codes, scales);
  run_rms_norm(call, x, {gamma, residual, epsilon, gamma_offset}, quantization, out,
               call.optional_output("y", y));
}

void run_swiglu(Call& call, const Array& x, std::optional<double> limit, Quantization& quantization,
                const Quantized& out) {
  hq_quantize_swiglu_options options = HQ_QUANTIZE_SWIGLU_OPTIONS_INIT;
  options.limit = single(limit.value_or(0));
  options.has_limit = limit.has_value();
  hq_tensor workspace;
  call.check(hq_quantize_swiglu_workspace(&x.tensor, &quantization.options(), &workspace));
  call.run(hq_quantize_swiglu, x, options, quantization.options_with(workspace), out.codes,
           out.scales);
}

nb::tuple quantize_swiglu(nb::handle values, std::optional<double> limit, const nb::args& options) {
  Call call(values);
  const Array x = call.input("x", values);
  Quantization quantization(call, options);
  const Quantized out = quantization.allocate(x.tensor, hq_quantize_swiglu_outputs);
  run_swiglu(call, x, limit, quantization, out);
  return nb::make_tuple(out.codes.object, out.scales.object);
}

void quantize_swiglu_into(nb::handle values, nb::handle codes, nb::handle scales,
                          std::optional<double> limit, const nb::args& options) {
  Call call(values);
  const Array x = call.input("x", values);
  Quantization quantization(call, options);
  run_swiglu(call, x, limit, quantization, quantization.outputs(codes, scales));
}

}  // namespace

void bind_producers(nb::module_& module) {
  bind(module, "quantize_rms_norm", quantize_rms_norm<false>);
  bind(module, "quantize_rms_norm_with_norm", quantize_rms_norm<true>);
  bind(module, "quantize_add_rms_norm", quantize_add_rms_norm<false>);
  bind(module, "quantize_add_rms_norm_with_norm", quantize_add_rms_norm<true>);
  bind(module, "quantize_rms_norm_into", quantize_rms_norm_into);
  bind(module, "quantize_swiglu", quantize_swiglu);
  bind(module, "quantize_swiglu_into", quantize_swiglu_into);
}

}  // namespace halquant::python
