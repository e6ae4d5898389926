// The lists of a quantization_config that tell the loaders which layers are not quantized.
#pragma once

#include <set>
#include <span>
#include <string>
#include <vector>

#include "cli/checkpoint/checkpoint.h"
#include "cli/families/family.h"
#include "cli/reading/source.h"

namespace cli {

class SkipLists {
 public:
  // `plan` has a layer for each source.
  SkipLists(const Checkpoint& checkpoint, std::span<const Source> sources, const Family& family,
            std::span<const Layer> plan);

  // For vLLM: exact names.
  std::vector<std::string> ignored_layers() const;

  // For transformers: regular expressions or suffixes.
  std::vector<std::string> modules_to_not_convert() const;

  // For both, as compressed-tensors has it: exact names, or regular expressions after "re:".
  std::vector<std::string> ignore() const;

  // One that no entry can name.
  bool misses_a_layer_in_vllm() const { return misses_a_layer_in_vllm_; }

 private:
  std::set<std::string> towers_;
  std::set<std::string> vllm_names_;
  std::set<std::string> transformers_names_;
  std::set<std::string> transformers_patterns_;
  bool misses_a_layer_in_vllm_ = false;
};

}  // namespace cli
