// What a conversion does with one tensor of its input.
#pragma once

#include <memory>
#include <set>
#include <span>
#include <vector>

#include "cli/checkpoint/safetensors.h"
#include "cli/conversion/reasons.h"
#include "cli/reading/source.h"
#include "cli/schemes/scheme.h"

namespace cli {

enum class Action { kKeep, kConvert, kDrop };

struct Result {
  Values values;
  // With a global scale, all that it is measured over. Layers that a loader joins have the same.
  std::shared_ptr<const std::vector<Tile>> joined = {};
};

struct Step {
  const Source* source;
  Action action = Action::kKeep;
  const Reason* reason = nullptr;  // why `quantize` keeps it
  std::vector<Result> results = {};
  const Scheme* scheme = nullptr;  // without one, the results are written as values

  static Step keeping(const Source& source, const Reason* reason = nullptr) {
    if (source.is_companion) return {&source, Action::kDrop};
    return {&source, Action::kKeep, reason, {{Values::of(source)}}};
  }

  bool is_plain_copy() const { return action == Action::kKeep && !source->encoding; }

  // The tensors that it writes, with their sizes but no offsets.
  std::vector<safetensors::Entry> entries() const;
};

// All that the bytes of their results depend on.
std::set<const Shard*> shards_read_by(std::span<const Step> steps);

}  // namespace cli
