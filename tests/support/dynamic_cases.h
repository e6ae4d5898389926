// Cases of the dynamic quantization operators, with the reference's answers.
#pragma once

#include <halquant/halquant.hpp>

#include <string>
#include <vector>

#include "tests/reference/dynamic.h"
#include "tests/support/case.h"

namespace support {

using halquant::kBlock128x128;
using halquant::kBlock1x128;
using halquant::kWholeRow;
using halquant::kWholeTensor;
using BlockwiseOptions = hq_fp8_quant_blockwise_options;

inline constexpr hq_block kBlocks[] = {kWholeRow, kBlock1x128, kBlock128x128};
inline constexpr hq_rule kRules[] = {HQ_RULE_DIVIDE, HQ_RULE_MULTIPLY, HQ_RULE_POW2};

std::string name_of(hq_block block);
const char* name_of_rule(hq_rule rule);

hq_quantize_options quantize_options(hq_block block, hq_rule rule = HQ_RULE_DIVIDE,
                                     hq_dtype format = HQ_E4M3);
hq_dequantize_options dequantize_options(hq_block block);

std::vector<hq_dtype> formats_for(hq_block block);

// Each format that the block takes, with each rule.
std::vector<hq_quantize_options> every_format_and_rule(hq_block block);

// Each valid setting of the five flags, over `base`.
std::vector<BlockwiseOptions> every_flag_setting(const BlockwiseOptions& base);

// The operands `scale`, `global_scale`, `workspace` and `counts` go into the options.
hq_quantize_options with_tensors(hq_quantize_options options, const Tensors& tensors);

Call quantize_call(const hq_quantize_options& options);
Call dequantize_call(const hq_dequantize_options& options);
Call blockwise_call(const BlockwiseOptions& options);

Case quantizing_case(const std::string& label, const Call& call, const Array& x,
                     const reference::Quantized& answer);
Case encode_case(const Array& x, hq_dtype format);
Case quantize_case(const Array& x, const hq_quantize_options& options);
// With a workspace, whatever the block.
Case with_quantize_workspace(const Case& test_case, const hq_quantize_options& options);
Case transposed_input_case(const Array& x, const hq_quantize_options& options);
Case with_transpose_case(const Array& x, const hq_quantize_options& options);
Case given_scale_case(const Array& x, float scale, hq_dtype format);
Case global_scale_case(const Array& x);
Case dequantize_case(const reference::Quantized& in, hq_block block, hq_dtype dtype);
Case fp8_quant_case(const Array& x);
Case blockwise_case(const Array& x, const BlockwiseOptions& options);

// The case's `codes` and `scales`.
reference::Quantized quantized_in(const Case& test_case);

// The costly part of a blockwise answer, which options that differ only in layout can share.
struct BlockwiseAnswer {
  BlockwiseAnswer(const Array& input, const BlockwiseOptions& options);
  Case as_case(const BlockwiseOptions& options) const;

  Array x;
  reference::Quantized direct;
  reference::Quantized transposed;
};

// Any codes, under scales of every kind.
reference::Quantized random_quantized(hq_dtype format, const Shape& shape, hq_block block);

// Likewise, with packed ue8m0 scales for the block 1x128.
reference::Quantized random_packed(hq_dtype format, const Shape& shape);

// Each operator with each block, on a matrix or a batch of normal data. Blockwise takes no batch,
// and 4-bit codes get one column more than an odd width.
std::vector<Case> every_dynamic_operator(hq_dtype dtype, const Shape& shape, uint64_t seed = 0);

}  // namespace support
