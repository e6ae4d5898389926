#include "tests/support/small_block_cases.h"

#include "tests/support/join.h"

namespace support {
namespace {

using reference::Quantized;

Case with_format_details(Case test_case, const hq_quantize_options& options, float global_scale) {
  test_case.label += join(" format=", hq_format_name(options.format),
                          " block=", name_of(options.block), " rule=", name_of_rule(options.rule));
  if (options.scale_layout == HQ_SCALES_SWIZZLED) {
    test_case.label += " swizzled";
    test_case.operand("scales").is_swizzled = true;
  }
  if (options.format == HQ_NVFP4) {
    test_case.label += join(" global_scale=", global_scale);
    test_case.operands.push_back(
        {"global_scale", Role::kInput, Array::of_values(HQ_F32, {global_scale})});
  }
  return test_case;
}

Array laid_out(const Array& scales, const hq_quantize_options& options, uint32_t fill) {
  return options.scale_layout == HQ_SCALES_SWIZZLED ? reference::swizzled(scales, fill) : scales;
}

}  // namespace

hq_quantize_options small_block_options(hq_format format, hq_rule rule, hq_scale_layout layout) {
  hq_quantize_options options =
      quantize_options(reference::block_or_default({0, 0}, format), rule, format);
  options.scale_layout = layout;
  return options;
}

hq_quantize_options int4_options(hq_block block) {
  return quantize_options(block, HQ_RULE_DEFAULT, HQ_INT4);
}

std::vector<hq_quantize_options> every_rule_and_block(hq_format format) {
  if (format == HQ_NVFP4) return {small_block_options(format)};
  std::vector<hq_quantize_options> all;
  for (const size_t i : {0, 1, 2}) {
    all.push_back(format == HQ_INT4 ? int4_options(kInt4Blocks[i])
                                    : small_block_options(format, kMxRules[i]));
  }
  return all;
}

Shape shape_that_fits(Shape shape, hq_format format) {
  shape.back() = reference::round_up(
      shape.back(), reference::numbers_per_element(reference::codes_dtype(format)));
  return shape;
}

Case small_block_case(const Array& x, const hq_quantize_options& options, float global_scale) {
  return small_block_case(x, reference::quantize_small_blocks(x, options, global_scale), options,
                          global_scale);
}

Case small_block_case(const Array& x, const Quantized& plain, const hq_quantize_options& options,
                      float global_scale) {
  const Quantized answer{plain.codes, laid_out(plain.scales, options, 0)};
  return with_format_details(quantizing_case("quantize", quantize_call(options), x, answer),
                             options, global_scale);
}

hq_dequantize_options inverse_of(const hq_quantize_options& options) {
  halquant::DequantizeOptions inverse(options.format);
  inverse.block = options.block;
  inverse.scale_layout = options.scale_layout;
  return inverse;
}

Case small_block_dequantize_case(const Quantized& plain, const hq_quantize_options& options,
                                 hq_dtype dtype, float global_scale) {
  const hq_dequantize_options inverse = inverse_of(options);
  const Array y = reference::dequantize_small_blocks(plain, inverse, global_scale, dtype);
  return with_format_details({"dequantize",
                              dequantize_call(inverse),
                              {{"codes", Role::kInput, plain.codes},
                               {"scales", Role::kInput, laid_out(plain.scales, options, 0xFF)},
                               {"y", Role::kOutputAnyNan, y}}},
                             options, global_scale);
}

}  // namespace support
