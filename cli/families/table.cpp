#include "cli/families/table.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <stdexcept>

#include "cli/io/json.h"
#include "cli/io/text.h"
#include "cli/schemes/scheme.h"

namespace cli {
namespace {

using Json = nlohmann::json;
using Names = std::vector<std::string>;

const Reason* reason_named(const std::string& role) {
  if (role == "linear") return nullptr;
  for (const Reason* reason :
       {&kept::kNotAMatrix, &kept::kEmbedding, &kept::kOutputHead, &kept::kNorm, &kept::kRouter,
        &kept::kTower, &kept::kConv1d, &kept::kFusedLayout, &kept::kLoaderKeeps, &kept::kRefused}) {
    if (role == reason->id) return reason;
  }
  throw std::invalid_argument("the role " + quote(role) + " is unknown");
}

const Json& optional_member(const Json& object, const char* key) {
  static const Json empty = Json::object();
  return object.contains(key) ? object.at(key) : empty;
}

Split split_from(const Json& rule) {
  const Split split{rule.value("parts", uint32_t{1}), rule.value("rows_of", ""),
                    rule.value("less_columns_of", "")};
  if (split.parts == 0) throw std::invalid_argument("a split has no parts");
  return split;
}

// Each beginning that the loader has for the stack, with each ending that it has for the matrix.
Names names_in(const Json& loader, const std::string& ending) {
  Names endings;
  for (const auto& [theirs, ours] : optional_member(loader, "names").items()) {
    if (std::ranges::count(ours, Json(ending)) > 0) endings.push_back(theirs);
  }
  if (endings.empty()) endings.push_back(ending);
  Names names;
  for (const Json& beginning : optional_member(loader, "at")) {
    for (const std::string& theirs : endings)
      names.push_back(beginning.get<std::string>() + theirs);
  }
  return names;
}

ExpertStack expert_stack_from(const Json& entry) {
  ExpertStack stack{{}, entry.value("transposed", false)};
  for (const Json& member : entry.at("stored")) {
    const Names parts = member.at("into");
    const auto has_number = [](const std::string& part) { return part.find('*') != part.npos; };
    if (parts.empty() || !std::ranges::all_of(parts, has_number))
      throw std::invalid_argument("stacked experts need layers with a '*' to go into");
    stack.members.push_back({member.at("name"), parts});
  }
  if (stack.members.empty()) throw std::invalid_argument("a stack of experts has no tensor");
  return stack;
}

void add_trials(const Json& entry, Family& family) {
  for (const char* name : {situation::kDense, situation::kExperts, situation::kKeptExperts})
    family.schemes[kUsualScheme].verdicts[name] = family.loaders;
  for (const Json& row : optional_member(entry, "schemes")) {
    for (const std::string& scheme : row.at("names").get<Names>()) {
      Trials& trials = family.schemes[scheme];
      trials.form = row.value("form", "");
      trials.kept = row.value("kept", Names());
      for (const auto& [name, verdicts] : row.at("verdicts").items())
        trials.verdicts[name] = verdicts.get<Verdicts>();
    }
  }
}

Family family_from(const Json& entry) {
  Family family{entry.at("model_types"),
                entry.at("prefix"),
                entry.at("loaders"),
                entry.value("counted", ""),
                {}};
  if (family.model_types.empty()) throw std::invalid_argument("a family has no model type");
  for (const Json& stack : entry.at("stacks")) {
    for (const auto& [role, endings] : stack.at("matrices").items()) {
      for (const std::string& ending : endings.get<Names>()) {
        family.layers[stack.at("at").get<std::string>() + ending] = {
            reason_named(role), names_in(optional_member(stack, "transformers"), ending),
            names_in(optional_member(stack, "vllm"), ending),
            split_from(optional_member(optional_member(stack, "split"), ending.c_str()))};
      }
    }
  }
  for (const Json& stack : optional_member(entry, "experts"))
    family.expert_stacks.push_back(expert_stack_from(stack));
  add_trials(entry, family);
  return family;
}

std::vector<Family> families_from(std::string_view text) {
  const Json table = Json::parse(text);
  std::vector<Family> families;
  for (const Json& entry : table.at("families")) families.push_back(family_from(entry));
  return families;
}

}  // namespace

std::vector<Family> read_families(const std::filesystem::path& file) {
  if (file.empty()) return families_from(kFamiliesJson);
  const std::string text = json::read_object(InputFile(file), json::kMaxConfigBytes);
  const auto malformed = [&](const std::string& cause) {
    return failure_at(file, "is not a table of families: " + cause);
  };
  try {
    return families_from(text);
  } catch (const Json::exception& error) {
    throw malformed(json::cause_of(error));
  } catch (const std::invalid_argument& error) {
    throw malformed(error.what());
  }
}

std::optional<Family> read_family(const std::filesystem::path& file,
                                  const std::string& model_type) {
  const auto has_type = [&](const auto& types) {
    return std::ranges::count(types, model_type) > 0;
  };
  if (!file.empty()) {
    for (Family& family : read_families(file)) {
      if (has_type(family.model_types)) return std::move(family);
    }
    return std::nullopt;
  }
  for (const std::string_view entry : json::items(json::find(kFamiliesJson, "families"))) {
    if (has_type(Json::parse(json::find(entry, "model_types")).get<Names>()))
      return family_from(Json::parse(entry));
  }
  return std::nullopt;
}

const NameRules& name_rules() {
  static const NameRules rules = [] {
    const Json generic = Json::parse(kGenericJson);
    NameRules read{{}, generic.at("joined"), {}};
    for (const Json& rule : generic.at("kept")) {
      read.kept.push_back({reason_named(rule.at("reason")), rule.at("globs")});
    }
    for (const auto& [name, rule] : generic.at("split").items())
      read.split[name] = split_from(rule);
    return read;
  }();
  return rules;
}

}  // namespace cli
