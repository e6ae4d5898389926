// The operators that write or read codes.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string_view.h>

#include <array>
#include <optional>
#include <string_view>

#include "call.h"
#include "operators.h"
#include "quantization.h"
#include "single.h"

namespace halquant::python {
namespace {

nb::tuple quantize(nb::handle values, const nb::args& options) {
  Call call(values);
  const Array x = Quantization::input(call, values, options);
  Quantization quantization(call, options);
  const Quantized out = quantization.allocate(x.tensor);
  call.run(hq_quantize, x, quantization.options_for(x.tensor), out.codes, out.scales);
  return nb::make_tuple(out.codes.object, out.scales.object);
}

void quantize_into(nb::handle values, nb::handle codes, nb::handle scales,
                   const nb::args& options) {
  Call call(values);
  const Array x = Quantization::input(call, values, options);
  Quantization quantization(call, options);
  const Quantized out = quantization.outputs(codes, scales);
  call.run(hq_quantize, x, quantization.options_for(x.tensor), out.codes, out.scales);
}

nb::tuple quantize_with_transpose(nb::handle values, const nb::args& options) {
  Call call(values);
  const Array x = call.input("x", values);
  Quantization quantization(call, options);
  hq_tensor workspace;
  call.check(hq_quantize_with_transpose_workspace(&x.tensor, &quantization.options(), &workspace));
  hq_tensor transposed = x.tensor;
  std::swap(transposed.sizes[transposed.rank - 1], transposed.sizes[transposed.rank - 2]);
  const Quantized out = quantization.allocate(x.tensor);
  const Quantized out_t = quantization.allocate(transposed);
  call.run(hq_quantize_with_transpose, x, quantization.options_with(workspace), out.codes,
           out.scales, out_t.codes, out_t.scales);
  return nb::make_tuple(out.codes.object, out.scales.object, out_t.codes.object,
                        out_t.scales.object);
}

nb::object global_scale(nb::handle values) {
  Call call(values);
  const Array x = call.input("x", values);
  hq_tensor workspace;
  call.check(hq_global_scale_workspace(&x.tensor, &workspace));
  const int64_t size = 1;
  const Array scale = call.allocate(HQ_F32, 1, &size);
  call.run(hq_global_scale, x, scale, call.allocate_workspace(workspace));
  return scale.object;
}

const hq::Format& format_told_by(const Array& codes, const Array& scales) {
  if (const hq::Format* format = format_of(codes.tensor.dtype, scales.tensor.dtype)) return *format;
  if (scales.tensor.dtype == kForeignDType) {
    const nb::str message = nb::str("scales has dtype {}; it must be one that quantize gives")
                                .format(scales.object.attr("dtype"));
    throw nb::type_error(message.c_str());
  }
  throw std::invalid_argument(std::string(codes.tensor.dtype == kBytes ? "codes" : "scales") +
                              " has dtype uint8; format must then say what they are");
}

// Gives uint8 arrays the dtypes that they stand for. With 0, the runtime tells the format.
hq_format settle_format(std::optional<std::string_view> name, Array& codes, Array& scales) {
  hq_dtype& of_codes = codes.tensor.dtype;
  hq_dtype& of_scales = scales.tensor.dtype;
  if (of_codes == kForeignDType || (!name && of_codes != kBytes && of_scales != kBytes)) return 0;
  const hq::Format& format = name ? format_named(*name) : format_told_by(codes, scales);
  if (of_codes != kBytes && of_codes != format.codes) {
    throw std::invalid_argument(std::string("format is ") + format.name +
                                "; it must be None or one whose codes are " +
                                hq::info(of_codes).name);
  }
  if (of_scales == kBytes && !format.has_byte_scales()) {
    throw nb::type_error(
        (std::string("scales has dtype uint8; those of ") + format.name + " are wider").c_str());
  }
  of_codes = format.codes;
  if (of_scales == kBytes) of_scales = format.scales;
  return format.id;
}

nb::object dequantize(nb::handle given_codes, nb::handle given_scales, int32_t rows,
                      int32_t columns, std::string_view dtype,
                      std::optional<std::string_view> format, hq_scale_layout scale_layout,
                      nb::handle given_global_scale) {
  Call call(given_codes);
  Array codes = call.input("codes", given_codes, Layout::kRows, kBytes);
  const Layout layout = scale_layout == HQ_SCALES_SWIZZLED ? Layout::kMatrices : Layout::kAny;
  Array scales = call.input("scales", given_scales, layout, kBytes);
  const Array global = call.optional_input("global_scale", given_global_scale, Layout::kAny);

  hq_dequantize_options options = HQ_DEQUANTIZE_OPTIONS_INIT;
  options.block = {rows, columns};
  options.format = settle_format(format, codes, scales);
  options.scale_layout = scale_layout;
  options.global_scale = global.if_given();

  hq_tensor shape = codes.tensor;
  if (shape.dtype != kForeignDType && shape.rank > 0) {
    int64_t& width = shape.sizes[shape.rank - 1];
    if (__builtin_mul_overflow(width, hq::info(shape.dtype).numbers_per_element(), &width)) {
      throw nb::value_error("codes has too many columns for their values to be counted");
    }
  }
  const Array y = call.allocate(dtype_named(dtype), shape.rank, shape.sizes);
  call.run(hq_dequantize, codes, scales, options, y);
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
  call.run(hq_rms_norm_quant, x, call.input("gamma", gamma), call.optional_input("beta", beta),
           call.input("scale", scale, Layout::kAny), call.input("offset", offset, Layout::kAny),
           options, codes);
  return codes.object;
}

}  // namespace

void bind_codes(nb::module_& module) {
  bind(module, "quantize", quantize);
  bind(module, "quantize_into", quantize_into);
  bind(module, "quantize_with_transpose", quantize_with_transpose);
  bind(module, "global_scale", global_scale);
  bind(module, "dequantize", dequantize);
  bind(module, "fp8_quant", fp8_quant);
  bind(module, "fp8_quant_blockwise", fp8_quant_blockwise);
  bind(module, "rms_norm_quant", rms_norm_quant);
}

}  // namespace halquant::python
