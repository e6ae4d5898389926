#include "cli/families/recognition.h"

#include <algorithm>
#include <map>
#include <set>
#include <span>
#include <vector>

#include "cli/checkpoint/tensor_kinds.h"
#include "cli/families/table.h"
#include "cli/io/json.h"
#include "cli/io/text.h"

namespace cli {
namespace {

using By = Recognition::By;
using Names = std::vector<std::string_view>;

// One for each pattern.
Names matrices_of(std::span<const Source> sources) {
  std::set<std::string> seen;
  Names names;
  for (const Source& source : sources) {
    const auto& [shard, entry] = source.stored;
    if (shard->is_side_file || source.is_companion || entry->shape.size() < 2) continue;
    // Older checkpoints store position ids and attention masks.
    if (source.dtype() == kNoFloat || entry->name.ends_with("bias")) continue;
    if (seen.insert(pattern_of(entry->name)).second) names.push_back(entry->name);
  }
  return names;
}

std::string model_type_of(const Checkpoint& checkpoint) {
  const auto type_in = [](const std::string& config) {
    return json::as_string(json::find(config, "model_type"));
  };
  if (checkpoint.is_folder()) return type_in(checkpoint.config());
  try {
    return type_in(read_config(checkpoint.path().parent_path() / kConfigName));
  } catch (const Failure&) {
    return "";  // a file needs none
  }
}

struct Fit {
  const Family* family;
  Names strangers;       // matrices that the family does not have
  size_t absent_stacks;  // of the family's numbered layers, such as a decoder or a tower

  auto distance() const { return std::pair(strangers.size(), absent_stacks); }
};

Fit fit_of(const Family& family, const Names& matrices) {
  const auto cut = [](std::string_view pattern) {
    const size_t at = pattern.find("*.") + 1;
    return std::pair(pattern.substr(0, at), pattern.substr(at));
  };
  Names strangers;
  std::set<std::string_view> stacks = {""};
  std::set<std::string_view> endings;
  for (const std::string_view name : matrices) {
    if (const std::string* pattern = family.pattern_for(name)) {
      stacks.insert(cut(*pattern).first);
      endings.insert(cut(*pattern).second);
    } else {
      strangers.push_back(name);
    }
  }
  // One with the same endings is the same stack, under another class's name.
  std::set<std::string_view> absent;
  for (const auto& [pattern, layer] : family.layers) {
    const auto [stack, ending] = cut(pattern);
    if (!stacks.contains(stack) && !endings.contains(ending)) absent.insert(stack);
  }
  return {&family, strangers, absent.size()};
}

// The config beside a file may be another model's.
bool mostly_fits(const Family& family, const Names& matrices) {
  return 2 * fit_of(family, matrices).strangers.size() < matrices.size();
}

// GPT-2's Conv1D and GPTBigCode's linear layers have the same names. Where the tensors cannot tell
// such families apart, a layer is converted only if it is a plain linear one in all of them.
Family safest_of(std::span<const Fit> fits, const Names& matrices) {
  Family family = *fits.front().family;
  for (const Fit& fit : fits) {
    if (fit.distance() != fits.front().distance()) break;
    for (const std::string_view name : matrices) {
      const Reason*& reason = family.layers.at(*family.pattern_for(name)).reason;
      const Reason* theirs = fit.family->layers.at(*fit.family->pattern_for(name)).reason;
      if (reason == nullptr && theirs != &kept::kLoaderKeeps && theirs != &kept::kRefused)
        reason = theirs;
    }
  }
  return family;
}

Failure no_family(const Checkpoint& checkpoint, const std::string& model_type, const Fit& nearest,
                  size_t matrices) {
  std::string cause = model_type.empty() ? "has no \"model_type\""
                                         : "has the unknown \"model_type\" " + quote(model_type);
  cause += ", and its tensors fit no known family: ";
  const std::string& name = nearest.family->model_types.front();
  const std::string stranger = quote(nearest.strangers.front());
  cause += nearest.strangers.size() == matrices
               ? "none has " + stranger + ". "
               : "the nearest, " + name + ", has no " + stranger + ". --family " + name +
                     " keeps what does not fit, and ";
  cause += how_to_force();
  return failure_at(checkpoint.path(), cause, ExitCode::kNotConvertible);
}

Recognition by_tensors(const Checkpoint& checkpoint, const std::string& model_type,
                       const Names& matrices, std::span<const Family> families) {
  std::vector<Fit> fits;
  for (const Family& family : families) fits.push_back(fit_of(family, matrices));
  if (fits.empty()) throw Failure(ExitCode::kBadInput, "the table has no family");
  std::ranges::stable_sort(fits, {}, &Fit::distance);
  if (!fits.front().strangers.empty()) {
    throw no_family(checkpoint, model_type, fits.front(), matrices.size());
  }
  const Family family = safest_of(fits, matrices);
  return {family.model_types.front(), By::kTensors, model_type, family};
}

}  // namespace

std::optional<Family> declared_family(const Checkpoint& checkpoint) {
  return read_family({}, model_type_of(checkpoint));
}

Recognition recognize(const Checkpoint& checkpoint, std::span<const Source> sources,
                      const std::string& forced, const std::filesystem::path& table) {
  const std::string model_type = model_type_of(checkpoint);
  if (forced == kGenericFamily) {
    return {forced, By::kFlag, model_type, {{forced}, "model", {}, "", {}}};
  }
  if (!forced.empty()) {
    if (const std::optional<Family> family = read_family(table, forced)) {
      return {forced, By::kFlag, model_type, *family};
    }
    throw Failure(ExitCode::kUsage, "--family " + quote(forced) +
                                        " is unknown; it takes a model_type of transformers, such "
                                        "as llama, or generic");
  }
  const std::optional<Family> family = read_family(table, model_type);
  if (family && (checkpoint.is_folder() || mostly_fits(*family, matrices_of(sources)))) {
    return {model_type, By::kModelType, model_type, *family};
  }
  return by_tensors(checkpoint, family ? "" : model_type, matrices_of(sources),
                    read_families(table));
}

std::string how_to_force() {
  return "--family generic converts it by the names of its layers, which a loader may misread";
}

}  // namespace cli
