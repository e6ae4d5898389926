// Which tensors of a checkpoint become block FP8.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "cli/checkpoint/checkpoint.h"
#include "cli/families/recognition.h"

namespace cli {

struct PlanOptions {
  std::vector<std::string> skip;  // shell globs over whole parts of a name
  bool convert_ragged = false;
};

// One for each of the checkpoint's tensors. Those with no reason are converted. Fails on a glob
// that matches nothing.
std::vector<Layer> plan_conversion(const Checkpoint& checkpoint, const Recognition& recognized,
                                   const PlanOptions& options);

}  // namespace cli
