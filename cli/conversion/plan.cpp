#include "cli/conversion/plan.h"

#include <algorithm>
#include <functional>
#include <set>
#include <string_view>
#include <unordered_map>

#include "cli/checkpoint/names.h"
#include "cli/checkpoint/tensor_kinds.h"
#include "cli/conversion/experts.h"
#include "cli/families/table.h"
#include "cli/io/json.h"
#include "cli/io/text.h"

namespace cli {
namespace {

using safetensors::Entry;

bool holds_stacked_experts(const Entry& tensor) {
  if (tensor.shape.size() == 3 && tensor.name.find("moe.") != std::string::npos) return true;
  return !is_weight_matrix(tensor) && is_weight(tensor) && tensor.shape.size() > 1 &&
         !experts_of(tensor.name).empty();
}

class Planner {
 public:
  Planner(const Model& model, const Scheme& scheme, const PlanOptions& options)
      : checkpoint_(model.checkpoint),
        sources_(model.sources),
        recognized_(model.recognized),
        scheme_(scheme),
        options_(options) {
    for (const std::string_view config : checkpoint_.configs()) {
      const std::vector<uint64_t> size = json::as_whole_numbers(json::find(config, "vocab_size"));
      if (size.size() == 1) vocabulary_ = size[0];
    }
    if (recognized_.family.counted.empty()) return;
    for (const auto& [shard, entry] : checkpoint_.tensors()) {
      const std::string* pattern = recognized_.family.pattern_for(entry->name);
      layer_count_ +=
          !shard->is_side_file && pattern != nullptr && *pattern == recognized_.family.counted;
    }
  }

  std::vector<Layer> plan() {
    layers_.reserve(checkpoint_.tensors().size());
    for (const Source& source : sources_) layers_.push_back(layer_of(source));
    for (const std::string& glob : options_.skip) skip(glob);
    while (keep_joined(&Layer::transformers) || keep_joined(&Layer::vllm) || keep_mentioned()) {
    }
    return std::move(layers_);
  }

 private:
  Layer layer_of(const Source& source) {
    const StoredTensor& tensor = source.stored;
    const Entry& entry = *tensor.entry;
    if (checkpoint_.is_duplicate(tensor) ||
        (tensor.shard->is_side_file && !source.encoding && is_quantized(entry))) {
      return {&kept::kSideFile, {}, {}, {}};
    }
    if (entry.shape.size() < 2 || source.is_companion || is_bias(entry))
      return {&kept::kNotAMatrix, {}, {}, {}};
    const std::optional<Layer> known = recognized_.family.layer_of(entry.name, layer_count_);
    Layer layer = known ? *known : guessed_layer(entry);
    if (known && recognized_.family.verdict("vllm") == "untested") add_usual_joins(entry, layer);
    // One version of a loader may read as a whole what the next one cuts.
    const auto usual = name_rules().split.find(leaf_of(module_of(entry.name)));
    if (layer.split == Split{} && usual != name_rules().split.end()) layer.split = usual->second;
    if (tensor.shard->is_side_file && layer.reason != &kept::kNotAMatrix) {
      layer.reason = &kept::kSideFile;
    }
    if (layer.reason == &kept::kFusedLayout || layer.reason == &kept::kRefused) {
      if (const auto stacked = StackedExperts::find(checkpoint_, recognized_.family, entry.name)) {
        layer.reason = reason_to_keep(source, *stacked);
        return layer;
      }
    }
    if (layer.reason == &kept::kRefused || (known && layer.reason == nullptr && is_left(entry)))
      layer.reason = &kept::kLoaderKeeps;
    if (layer.reason == nullptr) layer.reason = reason_to_keep(source, layer.split);
    return layer;
  }

  bool is_left(const Entry& tensor) const {
    return !options_.kept.empty() &&
           std::ranges::count(options_.kept, *recognized_.family.pattern_for(tensor.name)) > 0;
  }

  const Reason* reason_to_keep(const Source& source, const Split& split) const {
    const Entry& tensor = *source.stored.entry;
    if (!is_weight_matrix(tensor)) return &kept::kNotAMatrix;
    if (scheme_.converts_only_experts()) return &kept::kLoaderKeeps;
    const Reason* reason = reason_to_keep(source, Block{tensor.shape[0], tensor.shape[1]});
    return reason != nullptr || splits_into_blocks(tensor, split) ? reason : &kept::kRaggedParts;
  }

  const Reason* reason_to_keep(const Source& source, const StackedExperts& stacked) const {
    if (!options_.converts_stacked_experts) return &kept::kStacked;
    // No block may hold values of two experts, whatever the flags say.
    const Block block = scheme_.block(1);
    if (scheme_.stacking() == Stacking::kAsStored &&
        (stacked.layer.rows % block.rows != 0 || stacked.layer.columns % block.columns != 0)) {
      return &kept::kRagged;
    }
    return reason_to_keep(source, stacked.layer);
  }

  const Reason* reason_to_keep(const Source& source, Block sides) const {
    if (source.dtype() == kNoFloat) return &kept::kDtype;
    if (source.stored.entry->bytes == 0) return &kept::kEmpty;
    if (scheme_.block(sides.columns).columns > kMostBandElements) return &kept::kTooWide;
    const Block grain = scheme_.grain();
    return sides.rows % grain.rows == 0 && sides.columns % grain.columns == 0 ? nullptr
                                                                              : &kept::kRagged;
  }

  bool splits_into_blocks(const Entry& tensor, const Split& split) const {
    const uint64_t rows = scheme_.grain().rows;
    if (rows == 1) return true;
    if (split.rows_of.empty()) return tensor.shape[0] % (split.parts * rows) == 0;
    const auto side = [&](const std::string& layer, size_t axis) {
      const Entry* other = sibling(tensor, layer + ".weight");
      return (other != nullptr && other->shape.size() > 1 ? *other : tensor).shape[axis];
    };
    const uint64_t first = side(split.less_columns_of, 1);
    return first % rows == 0 && (side(split.rows_of, 0) - first) % (2 * rows) == 0;
  }

  // `name` is relative to the module that holds the tensor's layer.
  const Entry* sibling(const Entry& tensor, std::string_view name) const {
    const StoredTensor* found = checkpoint_.find(child_of(parent_of(parent_of(tensor.name)), name));
    return found == nullptr ? nullptr : found->entry;
  }

  // For a matrix that the family does not have, from what layers of such a name usually are.
  Layer guessed_layer(const Entry& tensor) {
    const bool is_stacked = holds_stacked_experts(tensor);
    if (!is_stacked && !is_weight_matrix(tensor)) return {&kept::kNotAMatrix, {}, {}, {}};
    const std::string_view own = parent_of(tensor.name);
    std::string module(experts_of(tensor.name));
    // Stacked under another name, experts still load into a module of this one.
    if (module.empty()) module = is_stacked ? child_of(parent_of(own), "experts") : own;

    Layer layer{is_stacked ? &kept::kFusedLayout : guessed_reason(tensor),
                {std::string(recognized_.family.without_prefix(module))},
                {module},
                {}};
    if (module == own) add_usual_joins(tensor, layer);
    return layer;
  }

  static void add_usual_joins(const Entry& tensor, Layer& layer) {
    if (!is_weight_matrix(tensor)) return;
    for (std::string& name : usual_joins(tensor.name)) layer.vllm.push_back(std::move(name));
  }

  const Reason* guessed_reason(const Entry& tensor) {
    const std::string pattern = pattern_of(tensor.name);
    const auto [known, is_new] = reasons_by_name_.try_emplace(pattern);
    if (is_new) known->second = reason_by_name(tensor.name);
    if (known->second != nullptr) return known->second;
    if (tensor.shape[0] == vocabulary_ && pattern == module_of(tensor.name))
      return &kept::kEmbedding;
    // nn.MultiheadAttention uses its output layer's weight directly.
    if (sibling(tensor, "in_proj_weight") != nullptr) return &kept::kLoaderKeeps;
    return recognized_.is_generic() ? nullptr : &kept::kNotInFamily;
  }

  static const Reason* reason_by_name(const std::string& name) {
    const std::string text = '.' + name;
    for (const auto& [reason, globs] : name_rules().kept) {
      for (const std::string& glob : globs) {
        if (matches_any(text, {glob.c_str()}, FNM_CASEFOLD)) return reason;
      }
    }
    return nullptr;
  }

  void skip(const std::string& glob) {
    const std::string within = "*." + glob + ".*";
    bool matched = false;
    for (size_t i = 0; i < layers_.size(); i++) {
      if (!matches_any('.' + checkpoint_.tensors()[i].entry->name + '.', {within.c_str()}))
        continue;
      matched = true;
      if (layers_[i].reason == nullptr) layers_[i].reason = &kept::kRequested;
    }
    if (!matched) {
      throw Failure(ExitCode::kUsage,
                    "--skip " + quote(glob) +
                        " matches no tensor; it takes a shell glob over whole parts of a name, "
                        "such as down_proj, '*_proj' or 'layers.[0-3].mlp'");
    }
  }

  // Keeps each converted layer that has such a name in a loader. Gives whether there was one.
  bool keep_if(std::vector<std::string> Layer::* loader, const auto& is_skipped) {
    bool changed = false;
    for (Layer& layer : layers_) {
      if (layer.reason != nullptr || std::ranges::none_of(layer.*loader, is_skipped)) continue;
      layer.reason = &kept::kFusedWithKept;
      changed = true;
    }
    return changed;
  }

  std::set<std::string_view> kept_names(std::vector<std::string> Layer::* loader) const {
    std::set<std::string_view> names;
    for (const Layer& layer : layers_) {
      if (layer.reason != nullptr) names.insert((layer.*loader).begin(), (layer.*loader).end());
    }
    return names;
  }

  // A module has one dtype, however many stored matrices it holds.
  bool keep_joined(std::vector<std::string> Layer::* loader) {
    std::set<std::string_view> kept = kept_names(loader);
    kept.erase(std::string_view(&kAnyNumber, 1));  // no name at all
    return keep_if(loader, [&](const std::string& name) { return kept.contains(name); });
  }

  // vLLM skips a module with "experts" in its name if that name occurs anywhere in a skipped one's,
  // as "layers.0.experts" does in "mtp.layers.0.experts".
  bool keep_mentioned() {
    const auto of_experts = [](std::string_view name) { return name.find("experts") != name.npos; };
    std::set<std::string_view> mentions = kept_names(&Layer::vllm);
    std::erase_if(mentions, std::not_fn(of_experts));
    std::unordered_map<std::string_view, bool> answers;
    return keep_if(&Layer::vllm, [&](const std::string& name) {
      if (!of_experts(name)) return false;
      const auto [answer, is_new] = answers.try_emplace(name);
      const auto has_name = [&](std::string_view text) { return text.find(name) != text.npos; };
      if (is_new) answer->second = std::ranges::any_of(mentions, has_name);
      return answer->second;
    });
  }

  const Checkpoint& checkpoint_;
  std::span<const Source> sources_;
  const Recognition& recognized_;
  const Scheme& scheme_;
  const PlanOptions& options_;
  uint64_t vocabulary_ = 0;
  uint64_t layer_count_ = 0;
  std::unordered_map<std::string, const Reason*> reasons_by_name_;  // spares most of the globbing
  std::vector<Layer> layers_;
};

}  // namespace

std::vector<Layer> plan_conversion(const Model& model, const Scheme& scheme,
                                   const PlanOptions& options) {
  return Planner(model, scheme, options).plan();
}

std::vector<std::string> usual_joins(std::string_view weight) {
  const std::string_view own = parent_of(weight);
  std::vector<std::string> names;
  for (const auto& [joined, members] : name_rules().joined) {
    if (std::ranges::count(members, leaf_of(own)) > 0)
      names.push_back(child_of(parent_of(own), joined));
  }
  return names;
}

}  // namespace cli
