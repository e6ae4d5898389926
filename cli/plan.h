// Which tensors of a checkpoint become block FP8, by the conventions of transformers and vLLM.
#pragma once

#include <halquant/halquant.h>

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "cli/safetensors.h"

namespace cli {

// Why a tensor stays as it is.
struct Reason {
  const char* id;  // for JSON: never change one
  const char* text;
};

namespace kept {
inline constexpr Reason kNotAMatrix{"not_a_matrix", "not a weight matrix"};
inline constexpr Reason kDtype{"dtype", "not f32, f16 or bf16"};
inline constexpr Reason kEmpty{"empty", "empty"};
inline constexpr Reason kEmbedding{"embedding", "embedding"};
inline constexpr Reason kOutputHead{"output_head", "output head"};
inline constexpr Reason kNorm{"norm", "norm"};
inline constexpr Reason kRouter{"router", "router gate"};
inline constexpr Reason kTower{"tower", "vision or audio tower"};
inline constexpr Reason kConv1d{"conv1d", "Conv1D layer"};
inline constexpr Reason kRequested{"requested", "named by --skip"};
inline constexpr Reason kRagged{"ragged", "ragged (a side is no multiple of 128)"};
inline constexpr Reason kFusedLayout{"fused_layout", "unknown fused layout"};
inline constexpr Reason kLoaderKeeps{"loader_keeps", "a loader does not read it as FP8"};
inline constexpr Reason kFusedWithKept{"fused_with_kept", "a loader fuses it with a kept layer"};
}  // namespace kept

struct PlanOptions {
  std::vector<std::string> skip;  // shell globs over whole parts of a name
  bool for_loaders = false;       // also keep what transformers or vLLM would misread
  bool convert_ragged = false;
  std::vector<std::string> model_types;  // from the config, and its text_config
  uint64_t vocabulary = 0;
};

using Entries = std::span<const safetensors::Entry* const>;

// For each tensor, why it is kept; nullptr if it is converted. Fails on a glob that matches
// nothing.
std::vector<const Reason*> plan_conversion(Entries tensors, const PlanOptions& options);

// Whether only a quantized checkpoint would hold this tensor.
bool is_quantized(const safetensors::Entry& tensor);

// A module's `weight`, or the stacked weights of its experts.
bool is_weight(const safetensors::Entry& tensor);

inline constexpr hq_dtype kNoFloat = 0;

// HQ_F32, HQ_F16, HQ_BF16 or kNoFloat.
hq_dtype float_dtype(const safetensors::Entry& tensor);

// The name of the scales that go with a converted weight.
std::string scales_name(const std::string& weight_name);

}  // namespace cli
