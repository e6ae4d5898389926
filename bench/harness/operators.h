// The library's operators, each with fixed options, behind one interface.
#pragma once

#include <halquant/halquant.hpp>

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "bench/harness/patterns.h"

namespace harness {

struct Shape {
  int64_t rows;
  int64_t columns;

  std::string name() const;  // "8192x7168"
};

struct Input {
  halquant::Tensor tensor;
  Pattern pattern;
  size_t reads = 1;      // More only if no implementation could do with one.
  bool updated = false;  // It is written over, and so is also a result.
  size_t skipped = 0;    // The bytes that the operator slices away.
  int32_t count = 0;     // Of Pattern::kCounts.
};

// The tensors of one call. All are dense, though not all are row-major.
struct Arguments {
  std::vector<Input> inputs;
  std::vector<halquant::Tensor> outputs;
  std::vector<halquant::Tensor> scratch = {};

  // The input that has this pattern, or null.
  const halquant::Tensor* find(Pattern pattern) const;

  // The outputs, and then the inputs that are updated.
  std::vector<halquant::Tensor> results() const;

  // Each byte of a result once, and each input byte for each of its reads; but no unused one.
  size_t bytes() const;

  // Those that are skipped, or in the rows that the counts leave out.
  size_t unused_bytes() const;
};

// The tensors that an operator is timed on.
struct Usage {
  hq_dtype dtype = HQ_BF16;
  std::optional<Shape> shape = std::nullopt;  // Without one, the device's usual shape.
  bool varied = false;                        // Also in other dtypes, and on other rows.
  bool scaled = false;   // Also at other sizes and on fewer threads: one for each access pattern.
  bool wide = false;     // No model gives it short rows.
  bool counted = false;  // It has counts, and perhaps little to do.
};

struct Operator {
  std::string name;
  // The arguments, without memory, that go with the tensor of float values `x`.
  std::function<Arguments(const halquant::Tensor& x)> describe;
  std::function<void(const halquant::Context&, const Arguments&)> run;
  Usage usage = {};
  int64_t columns_multiple = 1;  // 2 if its codes come in pairs
};

// Up to `limit`. It lets one operator serve every shape.
int64_t largest_divisor(int64_t number, int64_t limit);

std::vector<Operator> dynamic_operators();
std::vector<Operator> static_operators();  // Those whose scales are inputs of a forward pass.
std::vector<Operator> serving_operators();

// All of those.
const std::vector<Operator>& operators();

// Throws if there is none of that name.
const Operator& find_operator(std::string_view name);

}  // namespace harness
