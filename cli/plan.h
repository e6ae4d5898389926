// Which tensors of a checkpoint become block FP8, by the conventions of transformers and vLLM.
#pragma once

#include <halquant/halquant.h>

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "cli/safetensors.h"

namespace cli {

struct PlannedTensor {
  safetensors::Entry source;
  std::string_view kept_because;  // empty if it is converted

  bool converted() const { return kept_because.empty(); }
};

std::vector<PlannedTensor> plan_conversion(std::span<const safetensors::Entry> tensors);

// A tensor that only a quantized checkpoint would hold, or nullptr.
const safetensors::Entry* find_quantized(std::span<const safetensors::Entry> tensors);

inline constexpr hq_dtype kNoFloatWeight = 0;

// The dtype of a layer's weight in f32, f16 or bf16; kNoFloatWeight for any other tensor.
hq_dtype float_weight_dtype(const safetensors::Entry& tensor);

// The name of the scales that go with a converted weight.
std::string scales_name(const std::string& weight_name);

}  // namespace cli
