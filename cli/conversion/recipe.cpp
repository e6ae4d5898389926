#include "cli/conversion/recipe.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "cli/checkpoint/tensor_kinds.h"
#include "cli/conversion/experts.h"
#include "cli/conversion/joins.h"
#include "cli/io/text.h"

namespace cli {
namespace {

bool has_verdict(const Verdicts& verdicts, std::string_view verdict) {
  return std::ranges::any_of(verdicts, [&](const auto& each) { return each.second == verdict; });
}

const Trials& trials_of(const Family& family, const std::string& scheme) {
  static const Trials none;
  const auto found = family.schemes.find(scheme);
  return found == family.schemes.end() ? none : found->second;
}

bool converts_stacked_experts(const Family& family, const Trials& trials,
                              RecipeOptions::Experts wanted) {
  if (trials.form.empty() || wanted == RecipeOptions::Experts::kKeep) return false;
  const auto stacked = trials.verdicts.find(situation::kStacked);
  if (wanted == RecipeOptions::Experts::kConvert || stacked == trials.verdicts.end()) return true;
  return std::ranges::all_of(stacked->second, [&](const auto& each) {
    return each.second != "fails" || family.verdict(each.first) == "fails";
  });
}

std::optional<StackedExperts> as_stacked(const Model& model, const Source& source) {
  if (source.shape.size() != 3) return std::nullopt;
  return StackedExperts::find(model.checkpoint, model.recognized.family, source.stored_name());
}

// The first matrix that marks a variant of the family.
const Source* marker_of(const Model& model) {
  const Family& family = model.recognized.family;
  const auto found = std::ranges::find_if(model.sources, [&](const Source& source) {
    if (source.shape.size() < 2 || source.stored.shard->is_side_file) return false;
    const std::string* pattern = family.pattern_for(source.stored_name());
    return pattern != nullptr && family.layers.at(*pattern).reason == &kept::kRefused;
  });
  return found == model.sources.end() ? nullptr : &*found;
}

std::set<std::string> situations_of(const Model& model, std::span<const Layer> layers) {
  std::set<std::string> found;
  bool keeps_stacked = false;
  for (size_t i = 0; i < layers.size(); i++) {
    const Source& source = model.sources[i];
    const bool is_converted = layers[i].reason == nullptr;
    if (source.stored.shard->is_side_file || layers[i].reason == &kept::kNotInFamily) continue;
    if (as_stacked(model, source)) {
      if (is_converted) found.insert(situation::kStacked);
      keeps_stacked |= !is_converted;
    } else if (is_weight_matrix(*source.stored.entry) &&
               !experts_of(source.stored_name()).empty()) {
      found.insert(is_converted ? situation::kExperts : situation::kKeptExperts);
    }
  }
  if (keeps_stacked && found.contains(situation::kStacked)) found.insert(situation::kPartlyStacked);
  if (found.empty()) found.insert(situation::kDense);
  return found;
}

// Each loader's worst over the situations.
Verdicts verdicts_of(const Scheme& scheme, const Trials& trials,
                     const std::set<std::string>& situations) {
  Verdicts worst;
  for (const std::string& loader : scheme.loaders()) {
    std::string& verdict = worst[loader] = "reads";
    for (const std::string& name : situations) {
      const auto tried = trials.verdicts.find(name);
      const bool is_known = tried != trials.verdicts.end() && tried->second.contains(loader);
      const std::string own = is_known ? tried->second.at(loader) : "untested";
      if (verdict != "fails" && own != "reads") verdict = own;
    }
  }
  return worst;
}

Failure nothing_to_convert(const Model& model, const Recipe& recipe) {
  const Recognition& recognized = model.recognized;
  std::map<std::string, size_t> counts;
  for (const Layer& layer : recipe.layers) counts[layer.reason->text]++;
  std::string cause = "has nothing to convert to " + recipe.name + " as a model of the family " +
                      recognized.name + ": all of its " + std::to_string(recipe.layers.size()) +
                      " tensors stay as they are";
  for (const auto& [text, count] : counts)
    cause.append("; ").append(text).append(": ").append(std::to_string(count));
  if (recognized.by == Recognition::By::kTensors) {
    cause += ". Other families have the same names; --family takes the model_type";
  } else if (!recognized.is_generic() && (counts.contains(kept::kNotInFamily.text) ||
                                          counts.contains(kept::kLoaderKeeps.text))) {
    cause += ". " + how_to_force();
  }
  return failure_at(model.checkpoint.path(), cause, ExitCode::kNotConvertible);
}

bool is_linear(const Reason* reason) {
  return reason == nullptr || reason == &kept::kRagged || reason == &kept::kRaggedParts ||
         reason == &kept::kFusedWithKept || reason == &kept::kFusedLayout ||
         reason == &kept::kStacked;
}

}  // namespace

Recipe::Recipe(const Model& model, std::string scheme_name, const RecipeOptions& options)
    : name(std::move(scheme_name)) {
  const Family& family = model.recognized.family;
  const Trials& trials = trials_of(family, name);
  scheme = make_scheme(name, options.scheme, trials.form);
  layers = plan_conversion(model, *scheme,
                           {options.skip, trials.kept,
                            converts_stacked_experts(family, trials, options.stacked_experts)});

  std::vector<uint64_t> widths;
  for (size_t i = 0; i < layers.size(); i++) {
    const Source& source = model.sources[i];
    uint64_t count = 1;
    for (const uint64_t side : source.shape) count *= side;
    if (is_linear(layers[i].reason)) linear += count;
    if (layers[i].reason != nullptr) continue;
    converted += count;
    const std::optional<StackedExperts> stacked = as_stacked(model, source);
    widths.push_back(stacked ? stacked->layer.columns : source.columns());
  }
  scheme->fit_to(widths);

  const SkipLists lists(model.checkpoint, model.sources, family, layers);
  quantization_config = scheme->quantization_config(lists);
  std::set<std::string> situations = situations_of(model, layers);
  const Source* marker = marker_of(model);
  if (marker != nullptr) situations.insert(situation::kVariant);
  loaders = verdicts_of(*scheme, trials, situations);
  if (lists.misses_a_layer_in_vllm()) loaders["vllm"] = "fails";

  const bool is_read = has_verdict(loaders, "reads");
  if (marker != nullptr && !is_read) {
    refusal = marker->stored.failure("marks a kind of " + model.recognized.name +
                                         " model that transformers cannot read in " + name +
                                         ", whatever is kept. " + how_to_force(),
                                     ExitCode::kNotConvertible);
  } else if (converted == 0) {
    refusal = nothing_to_convert(model, *this);
  } else if (!is_read && fails_in_a_loader()) {
    refusal = failure_at(model.checkpoint.path(),
                         "no loader is known to read this " + model.recognized.name + " model in " +
                             name + ", and some misread it or fail. " + how_to_force(),
                         ExitCode::kNotConvertible);
  }
}

bool Recipe::fails_in_a_loader() const { return has_verdict(loaders, "fails"); }

std::vector<Step> Recipe::steps(const Model& model) const {
  std::vector<Step> all;
  all.reserve(layers.size());
  for (size_t i = 0; i < layers.size(); i++) {
    const Source& source = model.sources[i];
    Step& step = all.emplace_back(Step::keeping(source, layers[i].reason));
    if (layers[i].reason != nullptr) continue;
    step.action = Action::kConvert;
    step.scheme = scheme.get();
    const std::optional<StackedExperts> stacked = as_stacked(model, source);
    if (!stacked || scheme->stacking() == Stacking::kAsStored) continue;
    const Values whole = std::move(step.results.front().values);
    step.results.clear();
    for (Values& values : scheme->stacking() == Stacking::kSplit
                              ? stacked->split(whole)
                              : std::vector{stacked->by_outputs(whole)}) {
      step.results.push_back({std::move(values)});
    }
  }
  if (scheme->has_global_scale()) join_layers(all, layers);
  return all;
}

}  // namespace cli
