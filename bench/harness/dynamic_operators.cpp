#include "bench/harness/operators.h"

#include <utility>

namespace harness {
namespace {

using halquant::Context;
using halquant::Quantized;
using halquant::Tensor;

Arguments values_to(const Tensor& x, std::vector<Tensor> outputs) {
  return {{{x, Pattern::kValues}}, std::move(outputs)};
}

Tensor codes_like(const Tensor& x) { return {nullptr, HQ_E4M3, x.shape(), x.device}; }

Operator quantize(std::string name, hq_block block, hq_rule rule, hq_dtype format = HQ_E4M3) {
  halquant::QuantizeOptions options;
  options.block = block;
  options.rule = rule;
  options.format = format;
  return {std::move(name),
          [options](const Tensor& x) {
            const Quantized out = halquant::quantize_outputs(x, options);
            return values_to(x, {out.codes, out.scales});
          },
          [options](const Context& context, const Arguments& call) {
            halquant::QuantizeOptions settings = options;
            settings.format = call.outputs[0].dtype;
            halquant::quantize(context, call.inputs[0].tensor, {call.outputs[0], call.outputs[1]},
                               settings);
          }};
}

Operator dequantize(std::string name, hq_block block) {
  halquant::QuantizeOptions source;
  halquant::DequantizeOptions options;
  source.block = options.block = block;
  return {std::move(name),
          [source](const Tensor& y) {
            const Quantized in = halquant::quantize_outputs(y, source);
            return Arguments{{{in.codes, Pattern::kCodes}, {in.scales, Pattern::kScales}}, {y}};
          },
          [options](const Context& context, const Arguments& call) {
            halquant::dequantize(context, {call.inputs[0].tensor, call.inputs[1].tensor},
                                 call.outputs[0], options);
          }};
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
Operator blockwise(std::string name, hq_block block, Copies copies) {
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
          }};
}

Operator encode() {
  return {"encode", [](const Tensor& x) { return values_to(x, {codes_like(x)}); },
          [](const Context& context, const Arguments& call) {
            halquant::encode(context, call.inputs[0].tensor, call.outputs[0]);
          }};
}

}  // namespace

std::vector<Operator> dynamic_operators() {
  using halquant::kBlock128x128;
  using halquant::kBlock1x128;
  using halquant::kWholeRow;
  return {
      quantize("quantize_1x128_divide", kBlock1x128, HQ_RULE_DIVIDE),
      quantize("quantize_1x128_multiply", kBlock1x128, HQ_RULE_MULTIPLY),
      quantize("quantize_128x128_divide", kBlock128x128, HQ_RULE_DIVIDE),
      quantize("quantize_128x128_multiply", kBlock128x128, HQ_RULE_MULTIPLY),
      quantize("quantize_row_divide", kWholeRow, HQ_RULE_DIVIDE),
      quantize("quantize_row_multiply", kWholeRow, HQ_RULE_MULTIPLY),
      quantize("quantize_row_int8", kWholeRow, HQ_RULE_DIVIDE, HQ_INT8),
      quantize("quantize_row_hif8", kWholeRow, HQ_RULE_DIVIDE, HQ_HIF8),
      dequantize("dequantize_1x128", kBlock1x128),
      dequantize("dequantize_128x128", kBlock128x128),
      dequantize("dequantize_row", kWholeRow),
      fp8_quant(),
      blockwise("blockwise_1x128", kBlock1x128, Copies::kDirect),
      blockwise("blockwise_1x128_transposed", kBlock1x128, Copies::kAlsoTransposed),
      blockwise("blockwise_128x128_transposed", kBlock128x128, Copies::kAlsoTransposed),
      encode(),
  };
}

}  // namespace harness
