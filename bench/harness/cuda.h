// Calls to the CUDA driver from programs that own their GPU. A failure throws std::runtime_error.
#pragma once

#include <halquant/halquant.h>

#include <stdexcept>
#include <string>

#include "runtime/src/cuda/driver.h"

namespace harness::cuda {

using hq::cuda::Entry;

template <typename... Args, typename... Given>
void call(const Entry<Args...>& entry, Given... args) {
  if (const hq::cuda::Result result = entry(args...); result != 0) {
    throw std::runtime_error(std::string(entry.name()) + ": " + hq::cuda::describe(result));
  }
}

// Makes the device's primary context current on this thread.
void use(hq_device device);

// Waits for all work on the device.
void synchronize(hq_device device);

}  // namespace harness::cuda
