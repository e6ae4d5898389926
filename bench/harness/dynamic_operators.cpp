// The operators that write or read codes with their scales.
#include <utility>

#include "bench/harness/scheme.h"

namespace harness {
namespace {

using halquant::Context;
using halquant::Quantized;
using halquant::Tensor;

Arguments values_to(const Tensor& x, std::vector<Tensor> outputs) {
  return {{{x, Pattern::kValues}}, std::move(outputs)};
}

Tensor codes_like(const Tensor& x) { return {nullptr, HQ_E4M3, x.shape(), x.device}; }

Tensor one_float(const Tensor& x) { return {nullptr, HQ_F32, {1}, x.device}; }

Operator dequantize(const std::string& variant, Scheme scheme, Usage usage = {}) {
  return {"dequantize_" + variant,
          [scheme](const Tensor& y) {
            const auto [in, out, scratch] = describe_quantize(scheme, y);
            Arguments call{{{out[0], Pattern::kCodes}, {out[1], Pattern::kScales}}, {y}};
            if (in.back().pattern == Pattern::kGlobalScale) call.inputs.push_back(in.back());
            return call;
          },
          [scheme](const Context& context, const Arguments& call) {
            const auto& [in, out, scratch] = call;
            halquant::DequantizeOptions options(format_of(scheme, in[0].tensor));
            options.block = scheme.block;
            options.scale_layout = scheme.layout;
            options.global_scale = call.find(Pattern::kGlobalScale);
            halquant::dequantize(context, {in[0].tensor, in[1].tensor}, out[0], options);
          },
          usage, columns_multiple(scheme)};
}

// Both ways, in each of the format's blocks and layouts.
void add_format(const hq::Format& format, std::vector<Operator>& all) {
  for (const hq_block block : format.blocks) {
    for (const hq_scale_layout layout : {HQ_SCALES_PLAIN, HQ_SCALES_SWIZZLED}) {
      if (layout == HQ_SCALES_SWIZZLED && !format.has_byte_scales()) continue;
      std::string variant = format.name;
      if (block != format.default_block()) {
        variant.append("_").append(Shape{block.rows, block.columns}.name());
      }
      if (layout != HQ_SCALES_PLAIN) variant.append("_").append(hq::kScaleLayoutNames[layout]);

      const Scheme scheme{.format = format.id, .block = block, .layout = layout};
      const bool varied = variant == format.name;
      const bool scaled = varied && format.id == HQ_MXFP4;
      all.push_back(quantize(variant, scheme, {.varied = varied, .scaled = scaled, .wide = true}));
      all.push_back(dequantize(variant, scheme, {.varied = varied, .wide = true}));
    }
  }
}

Operator global_scale() {
  return {"global_scale",
          [](const Tensor& x) {
            Arguments call = values_to(x, {one_float(x)});
            call.scratch = {halquant::global_scale_workspace(x)};
            return call;
          },
          [](const Context& context, const Arguments& call) {
            halquant::global_scale(context, call.inputs[0].tensor, call.outputs[0],
                                   call.scratch[0]);
          },
          {.wide = true}};
}

Operator fp8_quant() {
  return {"fp8_quant",
          [](const Tensor& x) {
            const Quantized out = halquant::fp8_quant_outputs(x);
            return values_to(x, {out.scales, out.codes});
          },
          [](const Context& context, const Arguments& call) {
            halquant::fp8_quant(context, call.inputs[0].tensor, {call.outputs[1], call.outputs[0]});
          }};
}

enum class Copies { kDirect, kAlsoTransposed };

// Paddle's defaults otherwise: power-of-two scales, stored transposed.
Operator blockwise(std::string name, hq_block block, Copies copies, Usage usage = {}) {
  halquant::BlockwiseOptions options;
  options.quant_method = block;
  options.input_transpose = copies == Copies::kAlsoTransposed ? 1 : 0;
  return {std::move(name),
          [options](const Tensor& x) {
            const auto [direct, transposed] = halquant::fp8_quant_blockwise_outputs(x, options);
            if (options.input_transpose == 0) return values_to(x, {direct.codes, direct.scales});
            return values_to(x, {direct.codes, direct.scales, transposed.codes, transposed.scales});
          },
          [options](const Context& context, const Arguments& call) {
            halquant::QuantizedPair out{{call.outputs[0], call.outputs[1]}, {}};
            if (options.input_transpose != 0) out.transposed = {call.outputs[2], call.outputs[3]};
            halquant::BlockwiseOptions settings = options;
            settings.output_type = call.outputs[0].dtype;
            halquant::fp8_quant_blockwise(context, call.inputs[0].tensor, out, settings);
          },
          usage};
}

Tensor transposed(Tensor matrix) {
  std::swap(matrix.sizes[0], matrix.sizes[1]);
  std::swap(matrix.strides[0], matrix.strides[1]);
  return matrix;
}

// Its input is column-major.
Operator quantize_transposed(const std::string& variant, Scheme scheme) {
  Operator op = quantize(variant + "_transposed", scheme, {.wide = true});
  op.describe = [scheme](const Tensor& x) {
    return describe_quantize(scheme,
                             transposed({nullptr, x.dtype, transposed(x).shape(), x.device}));
  };
  return op;
}

// Its input is the queries of a tensor that also holds keys and values, in heads of about 128.
Operator quantize_heads() {
  constexpr Scheme kScheme{HQ_E4M3, hq::kWholeRow};
  return {"quantize_heads",
          [=](const Tensor& x) {
            const int64_t head = largest_divisor(x.sizes[1], 128);
            Arguments call = describe_quantize(
                kScheme, {nullptr, x.dtype, {x.sizes[0], x.sizes[1] / head, head}, x.device});
            call.inputs[0].tensor = {
                nullptr, x.dtype, {x.sizes[0], 3 * x.sizes[1] / head, head}, x.device};
            call.inputs[0].skipped = 2 * x.bytes();
            return call;
          },
          [=](const Context& context, const Arguments& call) {
            Tensor queries = call.inputs[0].tensor;
            queries.sizes[1] /= 3;
            halquant::quantize(context, queries, {call.outputs[0], call.outputs[1]},
                               options_of(kScheme, call));
          },
          {.wide = true}};
}

Operator quantize_with_transpose(const std::string& variant, Scheme scheme) {
  return {"quantize_" + variant + "_with_transpose",
          [scheme](const Tensor& x) {
            Arguments call = describe_quantize(scheme, x);
            const halquant::QuantizeOptions options = options_of(scheme, call);
            const Quantized other = halquant::quantize_outputs(transposed(x), options);
            call.scratch = {halquant::quantize_with_transpose_workspace(x, options)};
            call.outputs.insert(call.outputs.end(), {other.codes, other.scales});
            call.inputs[0].reads = 2;
            return call;
          },
          [scheme](const Context& context, const Arguments& call) {
            const auto& [in, out, scratch] = call;
            halquant::quantize_with_transpose(context, in[0].tensor,
                                              {{out[0], out[1]}, {out[2], out[3]}},
                                              options_of(scheme, call));
          },
          {.wide = true}};
}

Operator encode() {
  return {"encode", [](const Tensor& x) { return values_to(x, {codes_like(x)}); },
          [](const Context& context, const Arguments& call) {
            halquant::encode(context, call.inputs[0].tensor, call.outputs[0]);
          }};
}

}  // namespace

std::vector<Operator> dynamic_operators() {
  using hq::k1x128;
  using hq::kTile;
  using hq::kWholeRow;
  using hq::kWholeTensor;
  constexpr Usage kVaried{.varied = true};
  constexpr Usage kScaled{.varied = true, .scaled = true};
  constexpr Usage kWide{.wide = true};
  constexpr Usage kWideVaried{.varied = true, .wide = true};
  constexpr Usage kWideScaled{.varied = true, .scaled = true, .wide = true};
  std::vector<Operator> all{
      quantize("1x128_divide", {HQ_E4M3, k1x128, HQ_RULE_DIVIDE}, kVaried),
      quantize("1x128_multiply", {HQ_E4M3, k1x128, HQ_RULE_MULTIPLY}, kScaled),
      quantize("128x128_divide", {HQ_E4M3, kTile, HQ_RULE_DIVIDE}, kWideVaried),
      quantize("128x128_multiply", {HQ_E4M3, kTile, HQ_RULE_MULTIPLY}, kWideVaried),
      quantize("row_divide", {HQ_E4M3, kWholeRow, HQ_RULE_DIVIDE}, kScaled),
      quantize("row_multiply", {HQ_E4M3, kWholeRow, HQ_RULE_MULTIPLY}, kVaried),
      quantize("row_int8", {HQ_INT8, kWholeRow}),
      quantize("row_hif8", {HQ_HIF8, kWholeRow}),
      dequantize("1x128", {HQ_E4M3, k1x128}, kScaled),
      dequantize("128x128", {HQ_E4M3, kTile}, kWideVaried),
      dequantize("row", {HQ_E4M3, kWholeRow}, kVaried),
      fp8_quant(),
      blockwise("blockwise_1x128", k1x128, Copies::kDirect),
      blockwise("blockwise_1x128_transposed", k1x128, Copies::kAlsoTransposed, kWideScaled),
      blockwise("blockwise_128x128_transposed", kTile, Copies::kAlsoTransposed, kWide),
      quantize_transposed("128x128", {HQ_E4M3, kTile}),
      quantize_transposed("row", {HQ_E4M3, kWholeRow}),
      quantize_with_transpose("row", {HQ_E4M3, kWholeRow}),
      quantize_with_transpose("tensor", {HQ_E4M3, kWholeTensor}),
      quantize_heads(),
      encode(),
      quantize("tensor_given", {.block = kWholeTensor, .given_scale = true}, kWide),
      quantize("tensor_measured", {HQ_E4M3, kWholeTensor}, kWideScaled),
      dequantize("tensor", {HQ_E4M3, kWholeTensor}, kWide),
      global_scale(),
  };
  for (const hq::Format& format : hq::kFormats) {
    // The formats that are merely dtypes stand above.
    if (format.id != format.codes) add_format(format, all);
  }
  return all;
}

}  // namespace harness
