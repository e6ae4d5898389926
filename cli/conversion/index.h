#pragma once

#include <span>
#include <string>

#include "cli/checkpoint/checkpoint.h"
#include "cli/conversion/step.h"

namespace cli {

// The text of the checkpoint's index once the steps, one for each tensor, are carried out. Scales
// follow their weight. Only "weight_map" and "total_size" change.
std::string updated_index(const Checkpoint& checkpoint, std::span<const Step> steps);

}  // namespace cli
