// The data that the converter goes by: families.json, which scripts/families writes from what the
// loaders do with tiny models, and generic.json, for the layers that no family knows.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "cli/families/family.h"

namespace cli {

// The texts of the two files, built into the program.
extern const std::string_view kFamiliesJson;
extern const std::string_view kGenericJson;

// The usual ones first. An empty path gives the built-in table.
std::vector<Family> read_families(const std::filesystem::path& file);

// Quicker than looking through them all.
std::optional<Family> read_family(const std::filesystem::path& file, const std::string& model_type);

struct NameRules {
  struct Kept {
    const Reason* reason;
    std::vector<std::string> globs;  // over a dot and the tensor's name, in any letter case
  };

  std::vector<Kept> kept;
  std::map<std::string, std::vector<std::string>> joined;  // the siblings in each of vLLM's layers
  std::map<std::string, Split, std::less<>> split;
};

const NameRules& name_rules();

}  // namespace cli
