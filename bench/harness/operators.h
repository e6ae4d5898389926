// The library's operators, each with fixed options, behind one interface.
#pragma once

#include <halquant/halquant.hpp>

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "bench/harness/patterns.h"

namespace harness {

struct Input {
  halquant::Tensor tensor;
  Pattern pattern;
};

// The tensors of one call. All are dense, though not all are row-major.
struct Arguments {
  std::vector<Input> inputs;
  std::vector<halquant::Tensor> outputs;
  std::vector<halquant::Tensor> scratch = {};

  // Each input and output byte, once.
  size_t bytes() const;
};

struct Operator {
  std::string name;
  // The arguments, without memory, that go with the tensor of float values `x`.
  std::function<Arguments(const halquant::Tensor& x)> describe;
  std::function<void(const halquant::Context&, const Arguments&)> run;
};

std::vector<Operator> dynamic_operators();
std::vector<Operator> static_operators();  // Those whose scales are inputs of a forward pass.

// All of both.
const std::vector<Operator>& operators();

// Throws if there is none of that name.
const Operator& find_operator(std::string_view name);

}  // namespace harness
