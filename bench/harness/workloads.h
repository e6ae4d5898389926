// An operator on a built-in tensor.
#pragma once

#include <halquant/halquant.h>

#include <cstdint>
#include <string>
#include <vector>

#include "bench/harness/operators.h"

namespace harness {

// Far larger than a cache.
inline constexpr Shape kLargeShape{8192, 7168};

struct Workload {
  const Operator* op;
  hq_dtype dtype;  // of the float values, whether they go in or come out
  Shape shape;
  int64_t threads = 0;        // on a CPU; 0 for all
  hq_dtype format = HQ_E4M3;  // stands in for e4m3, among the operator's tensors

  std::string name() const;  // "encode/bf16/8192x7168"
  Arguments describe(hq_device device) const;
};

// An operator that cannot take the width gets the next one that it can.
std::vector<Workload> every_operator(hq_dtype dtype, Shape shape);

}  // namespace harness
