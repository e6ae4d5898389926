#pragma once

#include <halquant/halquant.hpp>

#include "bench/harness/device.h"
#include "cli/failure.h"

namespace cli {

// The CPU, unless HALQUANT_TARGET names a GPU's target. Fails if that target cannot run.
inline hq_device chosen_device() {
  try {
    return harness::forced_device().value_or(halquant::kCpu);
  } catch (const halquant::Error& error) {
    throw Failure(ExitCode::kTargetFailed, error.what());
  }
}

}  // namespace cli
