// Which set of kernels a call runs.
#pragma once

#include <halquant/halquant.h>

#include "kernels.h"

namespace hq {

// The context's target, else HALQUANT_TARGET, else the best that the device can run.
TargetId choose_target(const hq_context& context);

const char* name_of(TargetId target);

// On a chip or in a simulation.
bool runs_ascend_kernels(TargetId target);

}  // namespace hq
