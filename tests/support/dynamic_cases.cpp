#include "tests/support/dynamic_cases.h"

#include "tests/support/join.h"
#include "tests/support/patterns.h"
#include "tests/support/small_block_cases.h"

namespace support {
namespace {

using reference::Quantized;

// Each pattern of kernel and each layout once. The sweeps have all the combinations.
void add_small_blocks(const Array& given, uint64_t seed, std::vector<Case>& cases) {
  // Thousands of matrices would each be padded to 128 rows.
  const hq_scale_layout layout = given.batches() < 1000 ? HQ_SCALES_SWIZZLED : HQ_SCALES_PLAIN;
  for (const hq_quantize_options& options :
       {small_block_options(HQ_MXFP8, HQ_RULE_CEIL, layout), small_block_options(HQ_NVFP4),
        int4_options({1, 64})}) {
    const Shape shape = shape_that_fits(given.shape(), options.format);
    const Array x = shape == given.shape() ? given : normal(given.dtype(), shape, seed);
    const float global_scale = kSomeGlobalScale + static_cast<float>(seed);
    const Quantized plain = reference::quantize_small_blocks(x, options, global_scale);
    cases.push_back(small_block_case(x, plain, options, global_scale));
    cases.push_back(small_block_dequantize_case(plain, options, x.dtype(), global_scale));
  }
}

}  // namespace

std::string name_of(hq_block block) {
  if (block.rows == HQ_ALL_ROWS) return "tensor";
  return block.columns == HQ_WHOLE_ROW ? "row" : join(block.rows, "x", block.columns);
}

const char* name_of_rule(hq_rule rule) {
  constexpr const char* kNames[] = {"divide", "multiply", "pow2", "ceil", "even", "floor"};
  return rule == HQ_RULE_DEFAULT ? "default" : kNames[rule];
}

Case quantizing_case(const std::string& label, const Call& call, const Array& x,
                     const Quantized& answer) {
  return {label,
          call,
          {{"x", Role::kInput, x},
           {"codes", Role::kOutput, answer.codes},
           {"scales", Role::kOutput, answer.scales}}};
}

hq_quantize_options quantize_options(hq_block block, hq_rule rule, hq_dtype format) {
  hq_quantize_options options = HQ_QUANTIZE_OPTIONS_INIT;
  options.block = block;
  options.rule = rule;
  options.format = format;
  return options;
}

hq_dequantize_options dequantize_options(hq_block block) {
  halquant::DequantizeOptions options;
  options.block = block;
  return options;
}

std::vector<hq_dtype> formats_for(hq_block block) {
  if (block.columns == HQ_WHOLE_ROW) return {std::begin(kFormats), std::end(kFormats)};
  return {HQ_E4M3, HQ_E5M2};
}

std::vector<hq_quantize_options> every_format_and_rule(hq_block block) {
  std::vector<hq_quantize_options> all;
  for (const hq_dtype format : formats_for(block)) {
    for (const hq_rule rule : kRules) all.push_back(quantize_options(block, rule, format));
  }
  return all;
}

std::vector<BlockwiseOptions> every_flag_setting(const BlockwiseOptions& base) {
  std::vector<BlockwiseOptions> all;
  for (int32_t flags = 0; flags < 32; flags++) {
    BlockwiseOptions options = base;
    options.output_scale_transpose = flags & 1;
    options.using_pow2_scale = (flags >> 1) & 1;
    options.using_ue8m0_scale = (flags >> 2) & 1;
    options.return_transpose_only = (flags >> 3) & 1;
    options.input_transpose = (flags >> 4) & 1;
    if (options.return_transpose_only <= options.input_transpose) all.push_back(options);
  }
  return all;
}

hq_quantize_options with_tensors(hq_quantize_options options, const Tensors& tensors) {
  options.scale = tensors("scale");
  options.global_scale = tensors("global_scale");
  options.workspace = tensors("workspace");
  options.counts = tensors("counts");
  return options;
}

Call quantize_call(const hq_quantize_options& options) {
  return [options](const hq_context* context, const Tensors& tensor) {
    const hq_quantize_options complete = with_tensors(options, tensor);
    return hq_quantize(context, tensor("x"), &complete, tensor("codes"), tensor("scales"));
  };
}

Call dequantize_call(const hq_dequantize_options& options) {
  return [options](const hq_context* context, const Tensors& tensor) {
    hq_dequantize_options complete = options;
    complete.global_scale = tensor("global_scale");
    return hq_dequantize(context, tensor("codes"), tensor("scales"), &complete, tensor("y"));
  };
}

Call blockwise_call(const BlockwiseOptions& options) {
  return [options](const hq_context* context, const Tensors& tensor) {
    return hq_fp8_quant_blockwise(context, tensor("x"), &options, tensor("codes"), tensor("scales"),
                                  tensor("codes_t"), tensor("scales_t"));
  };
}

Case encode_case(const Array& x, hq_dtype format) {
  const auto call = [](const hq_context* context, const Tensors& tensor) {
    return hq_encode(context, tensor("x"), tensor("codes"));
  };
  return {"encode",
          call,
          {{"x", Role::kInput, x}, {"codes", Role::kOutput, reference::encode(x, format)}}};
}

Case quantize_case(const Array& x, const hq_quantize_options& options) {
  Case test_case = quantizing_case(
      join("quantize block=", name_of(options.block), " rule=", name_of_rule(options.rule),
           " amax_floor=", options.amax_floor, " scale_max=", options.scale_max),
      quantize_call(options), x, reference::quantize(x, options));
  return options.block.rows == HQ_ALL_ROWS ? with_quantize_workspace(test_case, options)
                                           : test_case;
}

Case with_quantize_workspace(const Case& test_case, const hq_quantize_options& options) {
  if (test_case.has("workspace")) return test_case;
  return test_case.with_workspace([options](const Tensors& tensor, hq_tensor* workspace) {
    return hq_quantize_workspace(tensor("x"), &options, workspace);
  });
}

Case transposed_input_case(const Array& x, const hq_quantize_options& options) {
  return with_quantize_workspace(quantize_case(x, options), options)
      .with_strides("x", column_major_strides(x.shape()));
}

Case with_transpose_case(const Array& x, const hq_quantize_options& options) {
  const auto call = [options](const hq_context* context, const Tensors& tensor) {
    const hq_quantize_options complete = with_tensors(options, tensor);
    return hq_quantize_with_transpose(context, tensor("x"), &complete, tensor("codes"),
                                      tensor("scales"), tensor("codes_t"), tensor("scales_t"));
  };
  Case test_case = quantizing_case(join("quantize_with_transpose block=", name_of(options.block),
                                        " rule=", name_of_rule(options.rule)),
                                   call, x, reference::quantize(x, options));
  const Quantized other = reference::quantize(x.transposed(), options);
  test_case.operands.push_back({"codes_t", Role::kOutput, other.codes});
  test_case.operands.push_back({"scales_t", Role::kOutput, other.scales});
  return test_case.with_workspace([options](const Tensors& tensor, hq_tensor* workspace) {
    return hq_quantize_with_transpose_workspace(tensor("x"), &options, workspace);
  });
}

Case given_scale_case(const Array& x, float scale, hq_dtype format) {
  Case test_case = quantizing_case(join("quantize scale=", scale),
                                   quantize_call(halquant::QuantizeOptions(format)), x,
                                   reference::quantize_by_given_scale(x, scale, format));
  test_case.operands.push_back({"scale", Role::kInput, Array::of_values(HQ_F32, {scale})});
  return test_case;
}

Case global_scale_case(const Array& x) {
  const auto call = [](const hq_context* context, const Tensors& tensor) {
    return hq_global_scale(context, tensor("x"), tensor("global_scale"), tensor("workspace"));
  };
  const Array answer = Array::of_values(HQ_F32, {reference::global_scale(x)});
  const Case test_case{
      "global_scale", call, {{"x", Role::kInput, x}, {"global_scale", Role::kOutput, answer}}};
  return test_case.with_workspace([](const Tensors& tensor, hq_tensor* workspace) {
    return hq_global_scale_workspace(tensor("x"), workspace);
  });
}

Case dequantize_case(const Quantized& in, hq_block block, hq_dtype dtype) {
  const Call call = dequantize_call(dequantize_options(block));
  return {join("dequantize block=", name_of(block)),
          call,
          {{"codes", Role::kInput, in.codes},
           {"scales", Role::kInput, in.scales},
           {"y", Role::kOutputAnyNan, reference::dequantize(in, block, dtype)}}};
}

Case fp8_quant_case(const Array& x) {
  const auto call = [](const hq_context* context, const Tensors& tensor) {
    return hq_fp8_quant(context, tensor("x"), tensor("scales"), tensor("codes"));
  };
  return quantizing_case("fp8_quant", call, x, reference::fp8_quant(x));
}

Quantized quantized_in(const Case& test_case) {
  return {test_case.values("codes"), test_case.values("scales")};
}

BlockwiseAnswer::BlockwiseAnswer(const Array& input, const BlockwiseOptions& options)
    : x(input), direct(reference::blockwise_quantize(input, options)) {
  if (options.input_transpose != 0) {
    transposed = reference::blockwise_quantize(input.transposed(), options);
  }
}

Case BlockwiseAnswer::as_case(const BlockwiseOptions& options) const {
  const std::string label =
      join("fp8_quant_blockwise quant_method=", name_of(options.quant_method),
           " epsilon=", options.epsilon, " input_transpose=", options.input_transpose,
           " output_scale_transpose=", options.output_scale_transpose,
           " return_transpose_only=", options.return_transpose_only,
           " using_pow2_scale=", options.using_pow2_scale,
           " using_ue8m0_scale=", options.using_ue8m0_scale);
  std::vector<Operand> operands{{"x", Role::kInput, x}};
  const auto add = [&](const char* codes, const char* scales, const Quantized& pair) {
    operands.push_back({codes, Role::kOutput, pair.codes});
    operands.push_back({scales, Role::kOutput, reference::blockwise_scales(pair, options)});
  };
  if (options.return_transpose_only == 0) add("codes", "scales", direct);
  if (options.input_transpose != 0) add("codes_t", "scales_t", transposed);
  const Call call = blockwise_call(options);
  return {label, call, operands};
}

Case blockwise_case(const Array& x, const BlockwiseOptions& options) {
  return BlockwiseAnswer(x, options).as_case(options);
}

Quantized random_quantized(hq_dtype format, const Shape& shape, hq_block block) {
  constexpr hq_block kEachElement{1, 1};
  return {random_bits(format, shape),
          mixed_blocks(HQ_F32, reference::plain_scale_shape(shape, block), kEachElement)};
}

Quantized random_packed(hq_dtype format, const Shape& shape) {
  constexpr hq_block kOneWord{1, 512};
  return {random_bits(format, shape),
          random_bits(HQ_INT32, reference::plain_scale_shape(shape, kOneWord), 1)};
}

std::vector<Case> every_dynamic_operator(hq_dtype dtype, const Shape& shape, uint64_t seed) {
  const Array x = normal(dtype, shape, seed);
  std::vector<Case> cases{encode_case(x, HQ_E4M3), fp8_quant_case(x)};
  for (const hq_block block : kBlocks) {
    cases.push_back(quantize_case(x, quantize_options(block, HQ_RULE_MULTIPLY)));
    cases.push_back(dequantize_case(quantized_in(cases.back()), block, dtype));
    if (block.columns == HQ_WHOLE_ROW || shape.size() != 2) continue;
    halquant::BlockwiseOptions options;
    options.quant_method = block;
    options.input_transpose = 1;
    const BlockwiseAnswer answer(x, options);
    cases.push_back(answer.as_case(options));
    options.using_ue8m0_scale = 1;
    cases.push_back(answer.as_case(options));
  }
  cases.push_back(quantize_case(x, quantize_options(kWholeTensor)));
  cases.push_back(dequantize_case(quantized_in(cases.back()), kWholeTensor, dtype));
  cases.push_back(given_scale_case(x, 0.013F * static_cast<float>(seed + 1), HQ_E4M3));
  cases.push_back(global_scale_case(x));
  if (shape.size() == 2) cases.push_back(with_transpose_case(x, quantize_options(kWholeRow)));
  add_small_blocks(x, seed, cases);
  return cases;
}

}  // namespace support
