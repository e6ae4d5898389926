#include "cli/skip_lists.h"

#include <algorithm>
#include <map>
#include <set>
#include <string_view>

#include "cli/names.h"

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

// transformers skips a module if an entry matches the start of its name as a regular expression,
// or the end of it as text. (Newer versions want the former to end at a dot, and so match less.)
class TransformersList {
 public:
  explicit TransformersList(const std::set<std::string_view>& converted)
      : converted_(converted.begin(), converted.end()) {
    for (const std::string_view name : converted) reversed_.push_back(reversed(name));
    std::ranges::sort(reversed_);
  }

  // The plain name if possible, because only that follows a module which transformers renames.
  std::string entry_for(std::string_view module, bool with_children) const {
    if (is_unambiguous(module)) return std::string(module);
    std::string pattern;
    for (const char character : module) {
      if (character == '.' || kRegexSyntax.find(character) != std::string::npos) pattern += '\\';
      pattern += character;
    }
    return pattern + (with_children ? R"((\.|$))" : "$");
  }

 private:
  bool is_unambiguous(std::string_view module) const {
    if (module.find_first_of(kRegexSyntax) != std::string::npos) return false;
    const std::string ending = reversed(module);
    const auto nearest = std::ranges::lower_bound(reversed_, ending);
    if (nearest != reversed_.end() && nearest->starts_with(ending)) return false;
    return !any_starts_like(converted_, module);
  }

  std::vector<std::string> converted_;
  std::vector<std::string> reversed_;
};

// A head that is tied to the embedding is a linear layer of the model, but not in the checkpoint.
std::set<std::string> tied_heads(Entries tensors, const PlanOptions& options) {
  static const std::map<std::string_view, const char*> by_model_type = {
      {"biogpt", "output_projection"},    {"gpt_neox", "embed_out"},
      {"gpt_neox_japanese", "embed_out"}, {"moonshine", "proj_out"},
      {"trocr", "output_projection"},     {"whisper", "proj_out"}};
  std::set<std::string> heads = {"lm_head"};
  for (const std::string& type : options.model_types) {
    if (by_model_type.contains(type)) heads.insert(by_model_type.at(type));
  }
  // In encoders the head leaves its bias behind.
  std::set<std::string_view> with_weight;
  for (const safetensors::Entry* tensor : tensors) {
    if (is_weight(*tensor)) with_weight.insert(parent_of(tensor->name));
  }
  for (const safetensors::Entry* tensor : tensors) {
    const std::string_view module = parent_of(tensor->name);
    if (leaf_of(tensor->name) == "bias" && tensor->shape == std::vector{options.vocabulary} &&
        !with_weight.contains(module)) {
      heads.emplace(module);
    }
  }
  return heads;
}

}  // namespace

SkipLists make_skip_lists(Entries tensors, std::span<const Reason* const> reasons,
                          const PlanOptions& options) {
  std::set<std::string> exact = tied_heads(tensors, options);
  std::map<std::string, bool> modules;  // as transformers has them, and whether with children
  for (const std::string& head : exact) modules[head] = true;

  std::set<std::string_view> converted;
  for (size_t i = 0; i < tensors.size(); i++) {
    const std::string_view layer = parent_of(tensors[i]->name);
    const std::string_view experts = experts_of(tensors[i]->name);
    if (reasons[i] == nullptr) {
      converted.insert(layer);
    } else if (reasons[i] != &kept::kNotAMatrix) {
      exact.emplace(layer);
      modules.emplace(experts.empty() ? layer : experts, !experts.empty());
      if (experts.empty() && tensors[i]->shape.size() == 3) {
        // Stacked under another name, they still load into a module named "experts".
        exact.insert(child_of(parent_of(layer), "experts"));
        modules.emplace(child_of(parent_of(layer), "experts"), true);
      }
    }
    if (reasons[i] == nullptr && !experts.empty()) converted.insert(experts);
  }
  exact.erase("");  // of a tensor named just "weight"; it would match everything
  modules.erase("");

  SkipLists lists{{exact.begin(), exact.end()}, {}};
  const TransformersList transformers(converted);
  for (const auto& [module, with_children] : modules) {
    lists.modules_to_not_convert.push_back(transformers.entry_for(module, with_children));
  }
  return lists;
}

}  // namespace cli
