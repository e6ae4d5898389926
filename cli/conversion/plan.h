// Which tensors of a checkpoint a scheme converts.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "cli/checkpoint/checkpoint.h"
#include "cli/families/recognition.h"
#include "cli/reading/source.h"
#include "cli/schemes/scheme.h"

namespace cli {

// A checkpoint to quantize.
struct Model {
  const Checkpoint& checkpoint;
  std::vector<Source> sources;
  Recognition recognized;
};

struct PlanOptions {
  std::vector<std::string> skip;      // shell globs over whole parts of a name
  std::span<const std::string> kept;  // the family's patterns that this scheme must leave
  bool converts_stacked_experts = false;
};

// One for each of the model's sources. Those with no reason are converted. Fails on a glob that
// matches nothing.
std::vector<Layer> plan_conversion(const Model& model, const Scheme& scheme,
                                   const PlanOptions& options);

// The layer that vLLM usually makes of this weight and its siblings, such as "attn.qkv_proj" for
// "attn.k_proj.weight". There may be several, or none.
std::vector<std::string> usual_joins(std::string_view weight);

}  // namespace cli
