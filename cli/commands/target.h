#pragma once

#include <halquant/halquant.hpp>

#include "bench/harness/device.h"
#include "cli/failure.h"

namespace cli {

template <typename Choose>
auto failing_for_the_target(const Choose& choose) {
  try {
    return choose();
  } catch (const halquant::Error& error) {
    throw Failure(ExitCode::kTargetFailed, error.what());
  }
}

// The CPU, unless HALQUANT_TARGET names another device's target. Fails if that target cannot run.
inline hq_device chosen_device() {
  return failing_for_the_target(harness::forced_device).value_or(halquant::kCpu);
}

}  // namespace cli
