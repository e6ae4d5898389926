// Between experts that are stacked in one tensor and a layer for each.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "cli/families/family.h"
#include "cli/reading/source.h"

namespace cli {

// A tensor with one or two projections of every expert of a layer.
struct StackedExperts {
  std::string head;  // what its name has before the member's ending
  const ExpertStack::Member* member;
  bool transposed;  // it is [experts, in, out]
  Block layer;      // each projection's outputs and inputs

  // Empty unless the family knows the tensor, and the shapes of its whole stack agree. They also
  // tell the order, where they can.
  static std::optional<StackedExperts> find(const Checkpoint& checkpoint, const Family& family,
                                            const std::string& name);

  // The layers of the first expert, then those of the next.
  std::vector<Values> split(const Values& stacked) const;

  // As [experts, out, in].
  Values by_outputs(const Values& stacked) const;

  std::string layer_name(size_t part, uint64_t expert) const;
};

struct Restacked {
  Values values;
  std::vector<const Source*> sources;
};

// The stacked tensors that the layers among `sources` were split from, if the family's
// float models have no such layers. Fails if some are missing or differ in shape.
std::vector<Restacked> restack(std::span<const Source> sources, const Family& family);

}  // namespace cli
