// What a tensor's name, dtype and shape say about it.
#pragma once

#include <halquant/halquant.h>

#include <string>
#include <string_view>

#include "cli/checkpoint/names.h"
#include "cli/checkpoint/safetensors.h"
#include "runtime/src/formats.h"

namespace cli {

inline constexpr hq_dtype kNoFloat = 0;

// HQ_F32, HQ_F16, HQ_BF16 or kNoFloat.
inline hq_dtype float_dtype(const safetensors::Entry& tensor) {
  if (tensor.dtype == "F32") return HQ_F32;
  if (tensor.dtype == "F16") return HQ_F16;
  if (tensor.dtype == "BF16") return HQ_BF16;
  return kNoFloat;
}

inline const char* stored_dtype(hq_dtype dtype) {
  return dtype == HQ_F32 ? "F32" : dtype == HQ_F16 ? "F16" : "BF16";
}

// A module's `weight`, or the stacked weights of its experts.
inline bool is_weight(const safetensors::Entry& tensor) {
  if (leaf_of(tensor.name) == "weight") return true;
  return !experts_of(tensor.name).empty() && tensor.shape.size() > 1 &&
         !tensor.name.ends_with("bias");
}

// Not the masks that attention layers store under such names.
inline bool is_bias(const safetensors::Entry& tensor) {
  return tensor.name.ends_with("bias") &&
         (tensor.shape.size() == 1 || !experts_of(tensor.name).empty());
}

inline bool is_weight_matrix(const safetensors::Entry& tensor) {
  return leaf_of(tensor.name) == "weight" && tensor.shape.size() == 2;
}

// Whether only a quantized checkpoint would hold this tensor.
inline bool is_quantized(const safetensors::Entry& tensor) {
  const std::string& dtype = tensor.dtype;
  if (dtype.starts_with("F8_") || dtype.starts_with("F6_") || dtype == "F4") return true;
  if (is_weight(tensor) && (dtype == "I8" || dtype == "U8")) return true;
  return matches_any(std::string(leaf_of(tensor.name)),
                     {"weight_scale", "weight_scale_inv", "weight_scale_2", "weight_global_scale",
                      "weight_packed", "qweight"});
}

// gpt-oss's stacked experts in MXFP4, [experts, out, in / 32, 16].
inline constexpr std::string_view kBlocksEnding = "_blocks";
inline bool is_in_blocks(const safetensors::Entry& tensor) {
  return tensor.name.ends_with(kBlocksEnding) && tensor.dtype == "U8" && tensor.shape.size() == 4;
}

inline bool has_4_bit_codes(hq_format format) {
  return hq::info(hq::find_format(format)->codes).bits == 4;
}

}  // namespace cli
