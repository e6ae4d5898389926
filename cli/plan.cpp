#include "cli/plan.h"

#include <algorithm>
#include <set>
#include <string_view>
#include <unordered_map>

#include "cli/bands.h"
#include "cli/names.h"
#include "cli/text.h"

namespace cli {
namespace {

using safetensors::Entry;

// The globs see the name with a dot in front, so "*.gate.*" finds a module named gate at any depth,
// and ".head.*" only at the top.
bool matches(const Entry& tensor, Globs globs) {
  return matches_any("." + tensor.name, globs, FNM_CASEFOLD);
}

bool is_matrix(const Entry& tensor) {
  return leaf_of(tensor.name) == "weight" && tensor.shape.size() == 2;
}

// The loaders expect these layers in their own dtype.
const Reason* special_layer(const Entry& tensor) {
  if (matches(tensor, {"*.vision*", "*.visual*", "*.audio*", "*.multi_modal_projector.*",
                       "*.mm_projector.*", "*.connector.*", ".vpm.*", ".resampler.*", ".mlp1.*"})) {
    return &kept::kTower;
  }
  if (matches(tensor, {"*lm_head*", "*.embed_out.*", "*.output_layer.*", "*.predictions.*",
                       "*.shared_head.*", ".output.*", ".head.*", ".proj_out.*", ".classifier.*",
                       ".score.*"})) {
    return &kept::kOutputHead;
  }
  if (matches(tensor, {"*embed*", "*[._]emb[._]*", "*[._]embd.*", "*.wte.*", "*.wpe.*",
                       "*.shared.weight", "*relative_attention_bias.*"})) {
    return &kept::kEmbedding;
  }
  if (matches(tensor, {"*norm.weight", "*norm[0-9].weight", "*.ln_*"})) return &kept::kNorm;
  if (matches(tensor, {"*.gate.*", "*.router.*", "*.shared_expert_gate.*"})) return &kept::kRouter;
  return nullptr;
}

// GPT-2's Conv1D stores [in, out]. Other models give the same names to ordinary linear layers, so
// the shape decides: these two layers always have more outputs than inputs.
bool reveals_conv1d(const Entry* tensor) {
  return tensor->shape.size() == 2 && tensor->shape[0] < tensor->shape[1] &&
         matches(*tensor, {"*.c_attn.weight", "*.c_fc.weight"});
}

// Siblings that vLLM loads into one matrix, which has one dtype.
const std::vector<std::vector<std::string_view>> kFusedSiblings = {
    {"q_proj", "k_proj", "v_proj", "b_proj", "f_a_proj", "g_a_proj", "g_proj"},
    {"query", "key", "value"},
    {"q", "k", "v"},
    {"wq", "wk", "wv"},
    {"wk", "weights_proj"},
    {"wq_a", "wkv", "wgate"},
    {"q_a_proj", "kv_a_proj_with_mqa", "g_proj"},
    {"in_proj_qkv", "in_proj_z"},
    {"in_proj_b", "in_proj_a"},
    {"gate_proj", "up_proj"},
    {"w1", "w3"},
};

class Planner {
 public:
  Planner(Entries tensors, const PlanOptions& options)
      : tensors_(tensors),
        options_(options),
        uses_conv1d_(std::ranges::any_of(tensors, reveals_conv1d)) {
    for (size_t i = 0; i < tensors.size(); i++) positions_[tensors[i]->name] = i;
  }

  std::vector<const Reason*> plan() {
    for (const Entry* tensor : tensors_) reasons_.push_back(reason_to_keep(*tensor));
    for (const std::string& glob : options_.skip) skip(glob);
    while (keep_fused_siblings() || keep_fellow_experts()) {
    }
    return reasons_;
  }

 private:
  const Reason* reason_to_keep(const Entry& tensor) {
    if (!is_matrix(tensor)) {
      const bool stacked = tensor.shape.size() == 3 && matches(tensor, {"*moe.*"});
      const bool of_experts = is_weight(tensor) && !experts_of(tensor.name).empty();
      return stacked || (of_experts && tensor.shape.size() > 1) ? &kept::kFusedLayout
                                                                : &kept::kNotAMatrix;
    }
    if (float_dtype(tensor) == kNoFloat) return &kept::kDtype;
    if (tensor.bytes == 0) return &kept::kEmpty;
    if (uses_conv1d_ && matches(tensor, {"*.c_attn.*", "*.q_attn.*", "*.c_fc.*", "*.c_proj.*"})) {
      return &kept::kConv1d;
    }
    const auto [known, is_new] = by_pattern_.try_emplace(with_numbers_starred(tensor.name));
    if (is_new) known->second = special_layer(tensor);
    if (known->second != nullptr) return known->second;
    return options_.for_loaders ? reason_of_loaders(tensor) : nullptr;
  }

  const Reason* reason_of_loaders(const Entry& tensor) const {
    const bool in_numbered_layer = with_numbers_starred(tensor.name) != tensor.name;
    if (tensor.shape[0] == options_.vocabulary && !in_numbered_layer) return &kept::kEmbedding;
    if (is_never_fp8(tensor)) return &kept::kLoaderKeeps;
    // These interleave q, k and v head by head. vLLM sorts the rows, and blocks do not survive
    // that.
    const std::string_view layer = leaf_of(parent_of(tensor.name));
    if (layer == "query_key_value" || layer == "wqkv") return &kept::kFusedLayout;
    return !options_.convert_ragged && is_ragged(tensor) ? &kept::kRagged : nullptr;
  }

  // Whatever the skip lists say, a loader leaves these layers unquantized or uses their weights
  // directly. It would take the codes for the values.
  bool is_never_fp8(const Entry& tensor) const {
    if (is_model({"falcon"})) return true;  // its layers are a subclass of nn.Linear
    if (is_model({"*t5", "udop", "pop2piano"}) && matches(tensor, {"*.wo.*"})) return true;
    if (sibling(tensor, "in_proj_weight") != nullptr) return true;  // nn.MultiheadAttention
    return matches(tensor, {"*.qformer.*", "*.weights_proj.*", "*.compressor.*", "*.x_proj.*",
                            "*.dt_proj.*", "*.eh_proj.*", "*.mtp.fc.*"});
  }

  // vLLM cuts a stored concatenation into its parts, so each has to end on a block's edge.
  bool is_ragged(const Entry& tensor) const {
    const uint64_t rows = tensor.shape[0];
    if (rows % kBlockSide != 0 || tensor.shape[1] % kBlockSide != 0) return true;
    if (matches(tensor, {"*.gate_up_proj.weight"})) return rows % (2 * kBlockSide) != 0;
    if (!matches(tensor, {"*qkv_proj.weight", "*.wqkv.weight", "*.w_pack.*", "*.c_attn.weight"})) {
      return false;
    }
    const Entry* output = sibling(tensor, "o_proj.weight");
    const uint64_t queries =
        output != nullptr && is_matrix(*output) ? output->shape[1] : tensor.shape[1];
    return queries % kBlockSide != 0 || (rows - queries) % (2 * kBlockSide) != 0;
  }

  bool is_model(Globs types) const {
    return std::ranges::any_of(options_.model_types,
                               [&](const std::string& type) { return matches_any(type, types); });
  }

  // `name` is relative to the module that holds the tensor's layer.
  const Entry* sibling(const Entry& tensor, std::string_view name) const {
    const auto found = positions_.find(child_of(parent_of(parent_of(tensor.name)), name));
    return found == positions_.end() ? nullptr : tensors_[found->second];
  }

  void skip(const std::string& glob) {
    const std::string within = "*." + glob + ".*";
    bool matched = false;
    for (size_t i = 0; i < tensors_.size(); i++) {
      if (!matches_any('.' + tensors_[i]->name + '.', {within.c_str()})) continue;
      matched = true;
      if (reasons_[i] == nullptr) reasons_[i] = &kept::kRequested;
    }
    if (!matched) {
      throw Failure(ExitCode::kUsage,
                    "--skip " + quote(glob) +
                        " matches no tensor; it takes a shell glob over whole parts of a name, "
                        "such as down_proj or 'layers.[0-3].mlp'");
    }
  }

  bool is_kept_layer(size_t i) const {
    return reasons_[i] != nullptr && reasons_[i] != &kept::kNotAMatrix;
  }

  // Gives whether that changed the plan.
  bool keep_as_fused(size_t i) {
    if (reasons_[i] != nullptr) return false;
    reasons_[i] = &kept::kFusedWithKept;
    return true;
  }

  bool keep_fused_siblings() {
    bool changed = false;
    for (size_t i = 0; i < tensors_.size(); i++) {
      if (!is_kept_layer(i)) continue;
      const std::string_view layer = leaf_of(parent_of(tensors_[i]->name));
      for (const auto& group : kFusedSiblings) {
        if (std::ranges::count(group, layer) == 0) continue;
        for (const std::string_view member : group) {
          const Entry* other = sibling(*tensors_[i], child_of(member, "weight"));
          if (other != nullptr) changed |= keep_as_fused(positions_.at(other->name));
        }
      }
    }
    return changed;
  }

  // Both loaders hold a layer's routed experts in one module. vLLM skips it if its name occurs
  // anywhere in a skipped one's, as "layers.0.experts" does in "mtp.layers.0.experts.3.w1".
  bool keep_fellow_experts() {
    constexpr std::string_view kEnding = ".experts";
    std::set<std::string_view> modules;
    std::set<std::string_view> mentions;
    for (size_t i = 0; i < tensors_.size(); i++) {
      const std::string_view name = tensors_[i]->name;
      if (!experts_of(name).empty()) modules.insert(experts_of(name));
      const size_t at = name.rfind(kEnding);
      if (is_kept_layer(i) && at != name.npos) mentions.insert(name.substr(0, at + kEnding.size()));
    }
    std::set<std::string_view> skipped;
    for (const std::string_view module : modules) {
      const auto has_module = [&](std::string_view text) { return text.find(module) != text.npos; };
      if (std::ranges::any_of(mentions, has_module)) skipped.insert(module);
    }
    bool changed = false;
    for (size_t i = 0; i < tensors_.size(); i++) {
      if (skipped.contains(experts_of(tensors_[i]->name))) changed |= keep_as_fused(i);
    }
    return changed;
  }

  Entries tensors_;
  const PlanOptions& options_;
  bool uses_conv1d_;
  std::unordered_map<std::string_view, size_t> positions_;
  std::unordered_map<std::string, const Reason*> by_pattern_;  // spares most of the globbing
  std::vector<const Reason*> reasons_;
};

}  // namespace

std::vector<const Reason*> plan_conversion(Entries tensors, const PlanOptions& options) {
  return Planner(tensors, options).plan();
}

bool is_quantized(const Entry& tensor) {
  const std::string& dtype = tensor.dtype;
  if (dtype.starts_with("F8_") || dtype.starts_with("F6_") || dtype == "F4") return true;
  if (is_weight(tensor) && (dtype == "I8" || dtype == "U8")) return true;
  const std::string_view leaf = leaf_of(tensor.name);
  return leaf == "weight_scale_inv" || leaf == "weight_scale" || leaf == "weight_packed" ||
         leaf == "qweight";
}

bool is_weight(const Entry& tensor) {
  if (leaf_of(tensor.name) == "weight") return true;
  return !experts_of(tensor.name).empty() && tensor.shape.size() > 1 &&
         !tensor.name.ends_with("bias");
}

hq_dtype float_dtype(const Entry& tensor) {
  if (tensor.dtype == "F32") return HQ_F32;
  if (tensor.dtype == "F16") return HQ_F16;
  if (tensor.dtype == "BF16") return HQ_BF16;
  return kNoFloat;
}

std::string scales_name(const std::string& weight_name) { return weight_name + "_scale_inv"; }

}  // namespace cli
