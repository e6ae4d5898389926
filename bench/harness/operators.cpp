#include "bench/harness/operators.h"

#include <algorithm>
#include <iterator>
#include <stdexcept>

namespace harness {

std::string Shape::name() const { return std::to_string(rows) + "x" + std::to_string(columns); }

const halquant::Tensor* Arguments::find(Pattern pattern) const {
  const auto found = std::ranges::find(inputs, pattern, &Input::pattern);
  return found == inputs.end() ? nullptr : &found->tensor;
}

std::vector<halquant::Tensor> Arguments::results() const {
  std::vector<halquant::Tensor> all = outputs;
  for (const Input& input : inputs) {
    if (input.updated) all.push_back(input.tensor);
  }
  return all;
}

size_t Arguments::bytes() const {
  size_t total = 0;
  for (const Input& input : inputs) total += input.reads * input.tensor.bytes();
  for (const halquant::Tensor& result : results()) total += result.bytes();
  return total - unused_bytes();
}

size_t Arguments::unused_bytes() const {
  const auto counts = std::ranges::find(inputs, Pattern::kCounts, &Input::pattern);
  if (counts == inputs.end()) return inputs[0].skipped;
  const halquant::Tensor& x = inputs[0].tensor;
  size_t in_rows = x.bytes();
  for (const halquant::Tensor& output : outputs) in_rows += output.bytes();
  const int64_t rows = x.sizes[1];
  return in_rows / static_cast<size_t>(rows) * static_cast<size_t>(rows - counts->count);
}

int64_t largest_divisor(int64_t number, int64_t limit) {
  limit = std::clamp<int64_t>(number, 1, limit);
  while (number % limit != 0) limit--;
  return limit;
}

const std::vector<Operator>& operators() {
  static const std::vector<Operator> all = [] {
    std::vector<Operator> list = dynamic_operators();
    std::ranges::move(static_operators(), std::back_inserter(list));
    std::ranges::move(serving_operators(), std::back_inserter(list));
    return list;
  }();
  return all;
}

const Operator& find_operator(std::string_view name) {
  const auto found = std::ranges::find(operators(), name, &Operator::name);
  if (found == operators().end()) throw std::invalid_argument("no operator " + std::string(name));
  return *found;
}

}  // namespace harness
