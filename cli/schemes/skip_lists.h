// The two lists of a quantization_config that tell the loaders which layers are not FP8.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "cli/checkpoint/checkpoint.h"
#include "cli/families/family.h"

namespace cli {

struct SkipLists {
  std::vector<std::string> ignored_layers;          // vLLM: exact names
  std::vector<std::string> modules_to_not_convert;  // transformers: regular expressions or suffixes
  bool misses_a_layer_in_vllm = false;              // one that no entry can name
};

// `plan` has a layer for each of the checkpoint's tensors.
SkipLists make_skip_lists(const Checkpoint& checkpoint, const Family& family,
                          std::span<const Layer> plan);

}  // namespace cli
