// The host half of a generated CUDA kernel works out the grid and calls Halide's CUDA runtime. The
// launcher stands in for that runtime, so that the caller's device and stream are used, and nothing
// is allocated, copied or aborted.
#pragma once

#include <exception>

#include "cuda/device.h"
#include "kernels.h"

namespace hq::cuda {

// A kernel's `user_context`.
struct Launcher {
  const Kernel& kernel;
  const Device& device;
  void* stream;
  Variant variant;
  const char* ptx = nullptr;
  std::exception_ptr failure = nullptr;  // Generated code cannot be unwound.
};

}  // namespace hq::cuda
