// Cases of mxfp8, mxfp4, nvfp4 and int4, with the reference's answers.
// Only nvfp4 gets a `global_scale` operand.
#pragma once

#include <halquant/halquant.hpp>

#include <vector>

#include "tests/reference/formats.h"
#include "tests/reference/small_blocks.h"
#include "tests/support/dynamic_cases.h"

namespace support {

inline constexpr hq_format kSmallBlockFormats[] = {HQ_MXFP8, HQ_MXFP4, HQ_NVFP4, HQ_INT4};
inline constexpr hq_format kByteScaleFormats[] = {HQ_MXFP8, HQ_MXFP4, HQ_NVFP4};
inline constexpr hq_rule kMxRules[] = {HQ_RULE_CEIL, HQ_RULE_EVEN, HQ_RULE_FLOOR};
inline constexpr hq_block kInt4Blocks[] = {{1, 32}, {1, 64}, {1, 128}};

// No power of two, and it leaves the scales of ordinary blocks within the range of e4m3.
inline constexpr float kSomeGlobalScale = 11.3F;

// With the format's block spelled out.
hq_quantize_options small_block_options(hq_format format, hq_rule rule = HQ_RULE_DEFAULT,
                                        hq_scale_layout layout = HQ_SCALES_PLAIN);
hq_quantize_options int4_options(hq_block block);

// The format with each of its rules or blocks.
std::vector<hq_quantize_options> every_rule_and_block(hq_format format);

// The shape, with a width that is rounded up to whole bytes of codes.
Shape shape_that_fits(Shape shape, hq_format format);

Case small_block_case(const Array& x, const hq_quantize_options& options,
                      float global_scale = kSomeGlobalScale);

// With an answer that is already known, in the plain layout.
Case small_block_case(const Array& x, const reference::Quantized& plain,
                      const hq_quantize_options& options, float global_scale);

// The options to dequantize what these have quantized.
hq_dequantize_options inverse_of(const hq_quantize_options& options);

// `plain` is swizzled if the options say so, with NaN as the padding.
Case small_block_dequantize_case(const reference::Quantized& plain,
                                 const hq_quantize_options& options, hq_dtype dtype,
                                 float global_scale = kSomeGlobalScale);

}  // namespace support
