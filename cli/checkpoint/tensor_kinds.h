// What a tensor's name, dtype and shape say about it.
#pragma once

#include <halquant/halquant.h>

#include <string>
#include <string_view>

#include "cli/checkpoint/names.h"
#include "cli/checkpoint/safetensors.h"

namespace cli {

inline constexpr hq_dtype kNoFloat = 0;

// HQ_F32, HQ_F16, HQ_BF16 or kNoFloat.
inline hq_dtype float_dtype(const safetensors::Entry& tensor) {
  if (tensor.dtype == "F32") return HQ_F32;
  if (tensor.dtype == "F16") return HQ_F16;
  if (tensor.dtype == "BF16") return HQ_BF16;
  return kNoFloat;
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
  const std::string_view leaf = leaf_of(tensor.name);
  return leaf == "weight_scale_inv" || leaf == "weight_scale" || leaf == "weight_packed" ||
         leaf == "qweight";
}

// The name of the scales that go with a converted weight.
inline std::string scales_name(const std::string& weight_name) {
  return weight_name + "_scale_inv";
}

}  // namespace cli
