// The Ascend devices of this machine, through CANN's AscendCL.
#pragma once

#include <halquant/halquant.h>

#include <string_view>

#include "ascend/host.h"

namespace hq::ascend {

// Each fails, with the reason, unless this is a build with CANN and the calling thread has made
// device `index` its current one.

// "a2a3" or "a5", or empty for a chip that has no kernels.
std::string_view chip_of(int index);

Launch prepare_launch(const hq_context& context);

// Fails if the launch that this thread has just made was refused.
void check_launch();

}  // namespace hq::ascend
