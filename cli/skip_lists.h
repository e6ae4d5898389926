// The two lists of a quantization_config that tell the loaders which layers are not FP8.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "cli/plan.h"

namespace cli {

struct SkipLists {
  std::vector<std::string> ignored_layers;          // vLLM: exact names
  std::vector<std::string> modules_to_not_convert;  // transformers: regular expressions or suffixes
};

// `reasons` is the plan for `tensors`.
SkipLists make_skip_lists(Entries tensors, std::span<const Reason* const> reasons,
                          const PlanOptions& options);

}  // namespace cli
