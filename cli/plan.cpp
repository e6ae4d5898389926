#include "cli/plan.h"

#include <fnmatch.h>

#include <algorithm>
#include <initializer_list>

namespace cli {
namespace {

using safetensors::Entry;
using Patterns = std::initializer_list<const char*>;

// Patterns are shell globs over the name with a dot in front, so "*.gate.*" finds a module named
// gate at any depth, and ".head.*" only at the top.
bool matches(const Entry& tensor, Patterns patterns) {
  const std::string path = "." + tensor.name;
  return std::ranges::any_of(patterns, [&](const char* pattern) {
    return fnmatch(pattern, path.c_str(), FNM_CASEFOLD) == 0;
  });
}

bool is_weight(const Entry& tensor) {
  return tensor.name == "weight" || tensor.name.ends_with(".weight");
}

// The loaders expect these layers in their own dtype.
std::string_view special_layer(const Entry& tensor) {
  if (matches(tensor,
              {"*.vision*", "*.visual.*", "*.multi_modal_projector.*", "*.mm_projector.*"})) {
    return "vision tower";
  }
  if (matches(tensor, {"*lm_head.*", "*.embed_out.*", "*.output_layer.*", "*.predictions.*",
                       ".output.*", ".head.*", ".proj_out.*", ".classifier.*", ".score.*"})) {
    return "output head";
  }
  if (matches(tensor, {"*embed*", "*[._]emb[._]*", "*[._]embd.*", "*.wte.*", "*.wpe.*",
                       "*.shared.weight", "*.relative_attention_bias.*"})) {
    return "embedding";
  }
  if (matches(tensor, {"*norm.weight", "*norm[0-9].weight", "*.ln_*"})) return "norm";
  if (matches(tensor, {"*.gate.*", "*.router.*", "*.shared_expert_gate.*"})) return "router gate";
  return {};
}

// GPT-2's Conv1D stores [in, out]. Other models give the same names to ordinary linear layers, so
// the shape decides: these two layers always have more outputs than inputs.
bool reveals_conv1d(const Entry& tensor) {
  return tensor.shape.size() == 2 && tensor.shape[0] < tensor.shape[1] &&
         matches(tensor, {"*.c_attn.weight", "*.c_fc.weight"});
}

std::string_view reason_to_keep(const Entry& tensor, bool uses_conv1d) {
  if (!is_weight(tensor) || tensor.shape.size() != 2) return "not a weight matrix";
  if (float_weight_dtype(tensor) == kNoFloatWeight) return "not f32, f16 or bf16";
  if (tensor.bytes == 0) return "empty";
  if (uses_conv1d && matches(tensor, {"*.c_attn.*", "*.q_attn.*", "*.c_fc.*", "*.c_proj.*"})) {
    return "Conv1D layer";
  }
  return special_layer(tensor);
}

bool is_quantized(const Entry& tensor) {
  const std::string& dtype = tensor.dtype;
  if (dtype.starts_with("F8_") || dtype.starts_with("F6_") || dtype == "F4") return true;
  if (is_weight(tensor) && (dtype == "I8" || dtype == "U8")) return true;
  return matches(tensor, {"*.weight_scale_inv", "*.weight_scale", "*.weight_packed", "*.qweight"});
}

}  // namespace

std::vector<PlannedTensor> plan_conversion(std::span<const Entry> tensors) {
  const bool uses_conv1d = std::ranges::any_of(tensors, reveals_conv1d);
  std::vector<PlannedTensor> plan;
  plan.reserve(tensors.size());
  for (const Entry& tensor : tensors) plan.push_back({tensor, reason_to_keep(tensor, uses_conv1d)});
  return plan;
}

const Entry* find_quantized(std::span<const Entry> tensors) {
  const auto found = std::ranges::find_if(tensors, is_quantized);
  return found == tensors.end() ? nullptr : &*found;
}

hq_dtype float_weight_dtype(const Entry& tensor) {
  if (!is_weight(tensor)) return kNoFloatWeight;
  if (tensor.dtype == "F32") return HQ_F32;
  if (tensor.dtype == "F16") return HQ_F16;
  if (tensor.dtype == "BF16") return HQ_BF16;
  return kNoFloatWeight;
}

std::string scales_name(const std::string& weight_name) { return weight_name + "_scale_inv"; }

}  // namespace cli
