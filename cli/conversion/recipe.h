// A model under one scheme: what is converted, and which loaders will read it.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "cli/conversion/plan.h"
#include "cli/conversion/step.h"
#include "cli/failure.h"

namespace cli {

struct RecipeOptions {
  enum class Experts {
    kConvert,           // wherever a loader reads them so
    kConvertIfAllRead,  // unless that costs the model a loader
    kKeep,
  };

  SchemeOptions scheme = {};
  std::vector<std::string> skip = {};
  Experts stacked_experts = Experts::kConvert;
};

struct Recipe {
  // Fails only on bad options.
  Recipe(const Model& model, std::string scheme_name, const RecipeOptions& options);

  std::string name;
  std::unique_ptr<Scheme> scheme;
  std::vector<Layer> layers;  // one for each of the model's sources
  std::string quantization_config;
  Verdicts loaders;
  std::optional<Failure> refusal;  // there is nothing to convert, or no loader for the result

  // Numbers of values. The linear ones are those that only their shape or form could keep.
  uint64_t converted = 0;
  uint64_t linear = 0;

  bool converts_most() const { return 2 * converted >= linear; }
  bool fails_in_a_loader() const;

  std::vector<Step> steps(const Model& model) const;
};

}  // namespace cli
