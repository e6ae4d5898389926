// What is known about the matrices of one kind of model.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "cli/conversion/reasons.h"

namespace cli {

// How a loader cuts a stored matrix by rows: into equal parts, or as attention does, into one part
// as high as the output layer is wide and two equal ones. The names are of the layer's siblings.
struct Split {
  uint64_t parts = 1;
  std::string rows_of;
  std::string less_columns_of;

  bool operator==(const Split&) const = default;
};

// In a loader's name for a layer, this stands for any number. Alone, it says that there is none.
inline constexpr char kAnyNumber = '#';

struct Layer {
  const Reason* reason = nullptr;  // null for a linear layer that may be converted
  // The modules that hold it. Layers that have one in common are joined in that loader.
  std::vector<std::string> transformers;  // without the family's prefix
  std::vector<std::string> vllm;
  Split split;
};

// Whether each loader reads a converted model: "reads", "fails" or "untested".
using Verdicts = std::map<std::string, std::string>;

// What a conversion can do with a model. The loaders treat each differently.
namespace situation {
inline constexpr const char* kDense = "dense";  // none of the others
inline constexpr const char* kExperts = "experts";
inline constexpr const char* kKeptExperts = "kept_experts";
inline constexpr const char* kStacked = "stacked";
inline constexpr const char* kPartlyStacked = "partly_stacked";
inline constexpr const char* kVariant = "variant";  // it has a matrix of the role "refused"
}  // namespace situation

inline constexpr const char* kSplitForm = "split";

// What the loaders make of a family in one scheme.
struct Trials {
  std::string form;                          // of stacked experts; empty if they are kept
  std::vector<std::string> kept;             // the patterns of layers that only other schemes take
  std::map<std::string, Verdicts> verdicts;  // by situation
};

// The tensors that hold all routed experts of a layer.
struct ExpertStack {
  struct Member {
    std::string ending;              // of its name
    std::vector<std::string> parts;  // the endings of its layers, with a '*' for the expert
  };

  std::vector<Member> members;  // the last is the projection back down
  bool transposed = false;      // they are usually stored as [experts, in, out]
};

struct Family {
  std::vector<std::string> model_types;
  std::string prefix;   // that a model with a head puts before the names of the base model
  Verdicts loaders;     // in block FP8
  std::string counted;  // the pattern whose tensors make the count of layers, if a name needs one
  std::unordered_map<std::string, Layer> layers;  // by pattern_of() the name, without the prefix
  std::vector<ExpertStack> expert_stacks = {};
  std::map<std::string, Trials> schemes = {};

  // Empty if the table has none.
  std::string verdict(const std::string& loader) const {
    return loaders.contains(loader) ? loaders.at(loader) : "";
  }

  std::string_view without_prefix(std::string_view name) const;

  // The key in `layers`; null if the family has no such tensor.
  const std::string* pattern_for(std::string_view tensor_name) const;

  // With the tensor's own numbers for each '*' in the loaders' names, and for a '+' the number
  // plus `layer_count`.
  std::optional<Layer> layer_of(std::string_view tensor_name, uint64_t layer_count) const;
};

// "layers.*.mlp.fc_*" for "layers.12.mlp.fc_1.weight". The numbers are appended to `numbers`.
std::string pattern_of(std::string_view name, std::vector<std::string_view>* numbers = nullptr);

}  // namespace cli
