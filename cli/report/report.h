#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "cli/commands/commands.h"
#include "cli/conversion/conversion.h"
#include "cli/conversion/recipe.h"

namespace cli {

// What a scheme would make of the model.
struct Alternative {
  std::string scheme;
  Verdicts loaders;
  std::optional<uint64_t> output_bytes = {};  // none if it is refused
  bool converts_most = false;
};

// What only `quantize` has to tell.
struct Quantization {
  const Recognition& recognized;
  const Recipe& recipe;
  std::vector<Alternative> alternatives;
};

// What `quantize` or `dequantize` did, or would do, as tables or as JSON.
void print_report(const Conversion& conversion, const Quantization* quantization,
                  const Request& request, const Outcome& outcome, double seconds);

}  // namespace cli
