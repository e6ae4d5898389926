// The one list of what is benchmarked and checked.
#pragma once

#include <halquant/halquant.h>

#include <cstdint>
#include <string>
#include <vector>

#include "harness/operators.h"

namespace harness {

struct Shape {
  int64_t rows;
  int64_t columns;

  std::string name() const;  // "8192x7168"
};

// Far larger than a cache.
inline constexpr Shape kLargeShape{8192, 7168};

struct Workload {
  const Operator* op;
  hq_dtype dtype;  // of the float values, whether they go in or come out
  Shape shape;

  std::string name() const;  // "encode/bf16/8192x7168"
  Arguments describe(hq_device device) const;
};

std::vector<Workload> every_operator(hq_dtype dtype, Shape shape);

// Every operator at its usual size, and the main ones in other dtypes, with short rows and with
// ragged edges.
std::vector<Workload> benchmark_workloads(hq_device_type device);

}  // namespace harness
