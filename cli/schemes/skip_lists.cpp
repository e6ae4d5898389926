#include "cli/schemes/skip_lists.h"

#include <algorithm>
#include <set>
#include <string_view>
#include <utility>

#include "cli/checkpoint/names.h"
#include "cli/checkpoint/tensor_kinds.h"

namespace cli {
namespace {

using Names = std::span<const std::string>;

constexpr std::string_view kRegexSyntax = R"(\^$*+?()[]{}|)";  // and the dot

// Whether one of the sorted `names`, which agree before position `at`, goes on like `pattern`. A
// dot there stands for any character.
bool any_starts_like(Names names, std::string_view pattern, size_t at = 0) {
  const auto with_next = [&](char next) -> Names {
    const auto byte_at = [&](const std::string& name) {
      return at < name.size() ? static_cast<unsigned char>(name[at]) : -1;
    };
    return std::ranges::equal_range(names, static_cast<unsigned char>(next), {}, byte_at);
  };
  for (; at < pattern.size() && !names.empty(); at++) {
    if (pattern[at] != '.') {
      names = with_next(pattern[at]);
      continue;
    }
    while (!names.empty() && names.front().size() <= at) names = names.subspan(1);
    // The last branch is taken by the loop, so the recursion is no deeper than the names are many.
    while (!names.empty() && names.front()[at] != names.back()[at]) {
      const Names branch = with_next(names.front()[at]);
      if (any_starts_like(branch, pattern, at + 1)) return true;
      names = names.subspan(branch.size());
    }
  }
  return !names.empty();
}

std::string reversed(std::string_view text) { return {text.rbegin(), text.rend()}; }

bool is_listed(const Layer& layer) {
  return layer.reason != nullptr && !(layer.transformers.empty() && layer.vllm.empty());
}

// transformers applies a model's renamings to the entries too. One that ends in a dot would take
// the backslash of "\.0", and leave ".0", which also matches "10".
std::string escaped(std::string_view name, const char* dot_before_digit = "[.]") {
  std::string pattern;
  for (size_t i = 0; i < name.size(); i++) {
    if (name[i] == '*' || name[i] == kAnyNumber) {
      pattern += R"(\d+)";
    } else if (name[i] == '.' && name.find_first_of("0123456789", i) == i + 1) {
      pattern += dot_before_digit;
    } else {
      if (name[i] == '.' || kRegexSyntax.find(name[i]) != std::string::npos) pattern += '\\';
      pattern += name[i];
    }
  }
  return pattern;
}

// transformers skips a module if an entry matches the start of its name as a regular expression,
// or the end of it as text. (Newer versions want the former to end at a dot, and so match less.)
class TransformersList {
 public:
  std::set<std::string> names;
  std::set<std::string> patterns;

  TransformersList(const Family& family, std::span<const StoredTensor> tensors,
                   std::span<const Layer> plan)
      : family_(family) {
    std::set<std::string> converted;
    for (size_t i = 0; i < plan.size(); i++) {
      if (plan[i].reason != nullptr) continue;
      converted.emplace(parent_of(tensors[i].entry->name));
      for (const std::string& name : plan[i].transformers) {
        converted.insert({name, child_of(family.prefix, name)});
        converted_patterns_.insert(pattern_of(name));
      }
    }
    converted_.assign(converted.begin(), converted.end());
    for (const std::string_view name : converted) reversed_.push_back(reversed(name));
    std::ranges::sort(reversed_);
  }

  // The stored name is for the readers that know no regular expressions, and follows a module
  // that another version of transformers renames.
  void add_kept(std::string_view stored, const Layer& layer) {
    const auto is_safe = [&](const std::string& name) { return is_unambiguous(name); };
    if (is_unambiguous(stored) && std::ranges::all_of(layer.transformers, is_safe)) {
      names.emplace(stored);
    }
    for (const std::string& name : layer.transformers) {
      if (!add_if_none_is_converted(name)) add_exactly(name);
    }
  }

  // One entry then serves all layers, and those that the checkpoint does not store.
  bool add_if_none_is_converted(const std::string& name) {
    const std::string pattern = pattern_of(name);
    if (converted_patterns_.contains(pattern)) return false;
    if (!pattern.empty()) add_exactly(pattern);
    return true;
  }

 private:
  // A model's class decides whether its names have the prefix.
  void add_exactly(const std::string& name) {
    const std::string prefix =
        family_.prefix.empty() ? "" : '(' + escaped(family_.prefix) + R"(\.)?)";
    // Experts are one module in some models, and a list of layers in others.
    patterns.insert(prefix + escaped(name) + (name.ends_with(".experts") ? R"((\..*)?$)" : "$"));
  }

  bool is_unambiguous(std::string_view module) const {
    if (module.find_first_of(kRegexSyntax) != std::string::npos) return false;
    const std::string ending = reversed(module);
    const auto nearest = std::ranges::lower_bound(reversed_, ending);
    if (nearest != reversed_.end() && nearest->starts_with(ending)) return false;
    return !any_starts_like(converted_, module);
  }

  const Family& family_;
  std::vector<std::string> converted_;
  std::vector<std::string> reversed_;
  std::set<std::string> converted_patterns_;
};

// SGLang has its own names for a tower's layers, and skips all that lies under an entry.
std::set<std::string> towers(std::span<const StoredTensor> tensors, std::span<const Layer> plan) {
  std::set<std::string_view> in_use;
  std::set<std::string> found;
  for (const bool of_towers : {false, true}) {
    for (size_t i = 0; i < plan.size(); i++) {
      if (plan[i].reason != (of_towers ? &kept::kTower : nullptr)) continue;
      std::string_view outermost;
      for (auto name = parent_of(tensors[i].entry->name); !name.empty(); name = parent_of(name)) {
        if (!of_towers) in_use.insert(leaf_of(name));
        if (!in_use.contains(leaf_of(name))) outermost = leaf_of(name);
      }
      if (matches_any(std::string(outermost), {"vision*", "visual*", "audio*"})) {
        found.emplace(outermost);
      }
    }
  }
  return found;
}

std::vector<std::string> merged(std::set<std::string> all, const std::set<std::string>& more) {
  all.insert(more.begin(), more.end());
  return {all.begin(), all.end()};
}

}  // namespace

SkipLists::SkipLists(const Checkpoint& checkpoint, std::span<const Source> sources,
                     const Family& family, std::span<const Layer> plan)
    : towers_(towers(checkpoint.tensors(), plan)) {
  const std::span tensors = checkpoint.tensors();
  TransformersList transformers(family, tensors, plan);
  std::set<std::string>& vllm = vllm_names_;
  std::set<std::string_view> converted_in_vllm;
  for (size_t i = 0; i < plan.size(); i++) {
    const Layer& layer = plan[i];
    const std::string& name = tensors[i].entry->name;
    if (layer.reason == nullptr) converted_in_vllm.insert(layer.vllm.begin(), layer.vllm.end());
    if (layer.reason == nullptr || (!is_listed(layer) && !is_weight_matrix(*tensors[i].entry)))
      continue;
    if (checkpoint.is_duplicate(tensors[i])) continue;
    if (!sources[i].encoding && is_quantized(*tensors[i].entry)) continue;
    const std::string_view experts = experts_of(name);
    transformers.add_kept(experts.empty() ? parent_of(name) : experts, layer);
    vllm.emplace(parent_of(name));
    vllm.insert(layer.vllm.begin(), layer.vllm.end());
  }

  // A tied head, or one that another class adds, is a linear layer that no file holds.
  const Layer head{&kept::kOutputHead, {"lm_head"}, {}, {}};
  transformers.add_kept("lm_head", head);
  vllm.insert("lm_head");
  for (const auto& [pattern, layer] : family.layers) {
    for (const std::string& name : layer.transformers) transformers.add_if_none_is_converted(name);
    if (layer.reason == nullptr) continue;
    for (const std::string& name : layer.vllm) {
      const bool is_one_layer = name.find_first_of("*+#") == std::string::npos;
      if (is_one_layer && !converted_in_vllm.contains(name)) vllm.insert(name);
    }
  }

  vllm.erase("");  // of a tensor named just "weight"; it would match everything
  misses_a_layer_in_vllm_ = vllm.contains({kAnyNumber});
  std::erase_if(vllm, [](const std::string& name) { return name.find(kAnyNumber) != name.npos; });
  transformers_names_ = std::move(transformers.names);
  transformers_patterns_ = std::move(transformers.patterns);
}

std::vector<std::string> SkipLists::ignored_layers() const { return merged(vllm_names_, towers_); }

std::vector<std::string> SkipLists::modules_to_not_convert() const {
  return merged(transformers_names_, transformers_patterns_);
}

std::vector<std::string> SkipLists::ignore() const {
  std::set<std::string> patterns;
  for (const std::string& pattern : transformers_patterns_) patterns.insert("re:" + pattern);
  for (const std::string& tower : towers_)
    patterns.insert(R"(re:(.*\.)?)" + escaped(tower) + R"(\.)");
  for (const std::string& name : vllm_names_) {
    // vLLM asks about the first expert's layers, and renames only what it finds spelt plainly.
    if (leaf_of(name) == "experts") patterns.insert("re:" + escaped(name, R"(\.)") + R"(\.)");
  }
  return merged(vllm_names_, patterns);
}

}  // namespace cli
