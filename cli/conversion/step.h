// What a conversion does with one tensor of its input.
#pragma once

#include <cstdint>

#include "cli/checkpoint/checkpoint.h"
#include "cli/conversion/reasons.h"

namespace cli {

enum class Action { kCopy, kQuantize, kDequantize, kDrop };

// How the scales of an FP8 tensor cover each of its matrices.
struct Scaling {
  StoredTensor scales;
  uint64_t block_rows = 0;
  uint64_t block_columns = 0;
  bool one_for_all = false;  // the same scale serves every matrix of a batch
};

struct Step {
  StoredTensor source;
  Action action = Action::kCopy;
  const Reason* reason = nullptr;  // why `quantize` copies it
  Scaling scaling = {};            // for kDequantize
};

}  // namespace cli
