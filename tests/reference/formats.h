// What each format is made of, as docs/operators.md lists it.
#pragma once

#include <halquant/halquant.h>

namespace reference {

constexpr bool is_mx(hq_format format) { return format == HQ_MXFP8 || format == HQ_MXFP4; }

// The others are named after the dtype of their codes, and have f32 scales.
constexpr bool has_small_blocks(hq_format format) {
  return is_mx(format) || format == HQ_NVFP4 || format == HQ_INT4;
}

constexpr hq_dtype codes_dtype(hq_format format) {
  if (format == HQ_MXFP8) return HQ_E4M3;
  if (format == HQ_INT4) return HQ_INT4X2;
  return has_small_blocks(format) ? HQ_E2M1X2 : format;
}

constexpr hq_dtype scales_dtype(hq_format format, hq_dtype values) {
  if (is_mx(format)) return HQ_E8M0;
  if (format == HQ_NVFP4) return HQ_E4M3;
  return format == HQ_INT4 ? values : HQ_F32;
}

constexpr hq_block block_or_default(hq_block block, hq_format format) {
  if (block.rows != 0) return block;
  if (is_mx(format)) return {1, 32};
  if (format == HQ_NVFP4) return {1, 16};
  return {1, format == HQ_INT4 ? 128 : HQ_WHOLE_ROW};
}

constexpr hq_rule rule_or_default(hq_rule rule, hq_format format) {
  if (rule != HQ_RULE_DEFAULT) return rule;
  if (format == HQ_MXFP8) return HQ_RULE_CEIL;
  if (format == HQ_MXFP4) return HQ_RULE_EVEN;
  return has_small_blocks(format) ? HQ_RULE_DEFAULT : HQ_RULE_DIVIDE;
}

}  // namespace reference
