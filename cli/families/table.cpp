#include "cli/families/table.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <stdexcept>

#include "cli/io/json.h"
#include "cli/io/text.h"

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
