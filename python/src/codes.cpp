// The operators that write or read codes.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string_view.h>

#include <optional>
#include <string_view>

#include "call.h"
#include "operators.h"
#include "single.h"

namespace halquant::python {
namespace {

// The constant that hq_dtype_name() calls `name`. Whether it suits is for the runtime to say.
hq_dtype dtype_named(std::string_view name) {
  for (const DType& dtype : kDTypes) {
    if (name == hq_dtype_name(dtype.code)) return dtype.code;
  }
  throw std::invalid_argument("no dtype is called " + std::string(name));
}

struct Quantization {
  std::string_view format;
  hq_block block;
  hq_rule rule;
  double amax_floor;
  std::optional<double> scale_max;

  hq_quantize_options options(hq_scale_layout scale_layout) const {
    // To the runtime, 0 asks for the default.
    if (scale_max && single(*scale_max) == 0) {
      throw nb::value_error("scale_max is 0; it must be at least 4, or None");
    }
    hq_quantize_options result = HQ_QUANTIZE_OPTIONS_INIT;
    result.format = dtype_named(format);
    result.block = block;
    result.rule = rule;
    result.amax_floor = single(amax_floor);
    result.scale_max = single(scale_max.value_or(0));
    result.scale_layout = scale_layout;
    return result;
  }
};

nb::tuple quantize(nb::handle values, std::string_view format, int32_t rows, int32_t columns,
                   hq_rule rule, double amax_floor, std::optional<double> scale_max,
                   hq_scale_layout scale_layout) {
  const auto options =
      Quantization{format, {rows, columns}, rule, amax_floor, scale_max}.options(scale_layout);
  Call call(values);
  const Array x = call.input("x", values);
  std::array<hq_tensor, 2> outputs;
  call.check(hq_quantize_outputs(&x.tensor, &options, &outputs[0], &outputs[1]));
  const Array codes = call.allocate(outputs[0]);
  const Array scales = call.allocate(outputs[1]);
  call.run(hq_quantize, x, options, codes, scales);
  return nb::make_tuple(codes.object, scales.object);
}

void quantize_into(nb::handle values, nb::handle codes, nb::handle scales, std::string_view format,
                   int32_t rows, int32_t columns, hq_rule rule, double amax_floor,
                   std::optional<double> scale_max) {
  const auto options =
      Quantization{format, {rows, columns}, rule, amax_floor, scale_max}.options(HQ_SCALES_PLAIN);
  Call call(values);
  const Array x = call.input("x", values);
  call.run(hq_quantize, x, options, call.output("codes", codes, options.format),
           call.output("scales", scales));
}

nb::object dequantize(nb::handle given_codes, nb::handle scales, int32_t rows, int32_t columns,
                      std::string_view dtype, std::optional<std::string_view> format) {
  hq_dequantize_options options = HQ_DEQUANTIZE_OPTIONS_INIT;
  options.block = {rows, columns};
  Call call(given_codes);
  const Array codes = call.input_codes("codes", given_codes, dtype_named(format.value_or("hif8")));
  const char* found = hq_dtype_name(codes.tensor.dtype);
  if (!format && codes.tensor.dtype == HQ_HIF8) {
    throw nb::value_error("codes has dtype uint8; format must then say what they are");
  }
  if (format && found != nullptr && format != found) {
    throw std::invalid_argument("format is " + std::string(*format) +
                                "; it must be None or that of codes, " + found);
  }
  const Array y = call.allocate_like(codes, dtype_named(dtype));
  call.run(hq_dequantize, codes, call.input("scales", scales, Layout::kAny), options, y);
  return y.object;
}

nb::tuple fp8_quant(nb::handle values) {
  Call call(values);
  const Array x = call.input("x", values);
  std::array<hq_tensor, 2> outputs;
  call.check(hq_fp8_quant_outputs(&x.tensor, &outputs[0], &outputs[1]));
  const Array scales = call.allocate(outputs[0]);
  const Array codes = call.allocate(outputs[1]);
  call.run(hq_fp8_quant, x, scales, codes);
  return nb::make_tuple(scales.object, codes.object);
}

nb::list fp8_quant_blockwise(nb::handle values, double epsilon, bool input_transpose,
                             bool output_scale_transpose, bool return_transpose_only,
                             bool using_pow2_scale, bool using_ue8m0_scale, int32_t rows,
                             int32_t columns, std::string_view output_type) {
  hq_fp8_quant_blockwise_options options = HQ_FP8_QUANT_BLOCKWISE_OPTIONS_INIT;
  options.epsilon = single(epsilon);
  options.input_transpose = input_transpose;
  options.output_scale_transpose = output_scale_transpose;
  options.return_transpose_only = return_transpose_only;
  options.using_pow2_scale = using_pow2_scale;
  options.using_ue8m0_scale = using_ue8m0_scale;
  options.quant_method = {rows, columns};
  options.output_type = dtype_named(output_type);

  Call call(values);
  const Array x = call.input("x", values);
  std::array<hq_tensor, 4> described;
  call.check(hq_fp8_quant_blockwise_outputs(&x.tensor, &options, &described[0], &described[1],
                                            &described[2], &described[3]));
  std::array<Array, 4> outputs{};
  nb::list results;
  for (int n = return_transpose_only ? 2 : 0; n < (input_transpose ? 4 : 2); n++) {
    outputs[n] = call.allocate(described[n]);
    results.append(outputs[n].object);
  }
  call.run(hq_fp8_quant_blockwise, x, options, outputs[0], outputs[1], outputs[2], outputs[3]);
  return results;
}

nb::object rms_norm_quant(nb::handle values, nb::handle gamma, nb::handle beta, nb::handle scale,
                          nb::handle offset, double epsilon, std::string_view dst_dtype) {
  hq_rms_norm_quant_options options = HQ_RMS_NORM_QUANT_OPTIONS_INIT;
  options.epsilon = single(epsilon);
  Call call(values);
  const Array x = call.input("x", values);
  const Array codes = call.allocate_like(x, dtype_named(dst_dtype));
  call.run(hq_rms_norm_quant, x, call.input("gamma", gamma),
           beta.is_none() ? Array{} : call.input("beta", beta),
           call.input("scale", scale, Layout::kAny), call.input("offset", offset, Layout::kAny),
           options, codes);
  return codes.object;
}

}  // namespace

void bind_codes(nb::module_& module) {
  bind(module, "quantize", quantize);
  bind(module, "quantize_into", quantize_into);
  bind(module, "dequantize", dequantize);
  bind(module, "fp8_quant", fp8_quant);
  bind(module, "fp8_quant_blockwise", fp8_quant_blockwise);
  bind(module, "rms_norm_quant", rms_norm_quant);
}

}  // namespace halquant::python
