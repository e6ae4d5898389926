// Layers that a loader multiplies as one matrix must share their global scale.
#pragma once

#include <span>

#include "cli/conversion/step.h"
#include "cli/families/family.h"

namespace cli {

// Sets `joined` in each result of a converted step. `layers` has one for each step.
void join_layers(std::span<Step> steps, std::span<const Layer> layers);

}  // namespace cli
