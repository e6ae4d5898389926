#include "bench/harness/operators.h"

#include <algorithm>
#include <iterator>
#include <stdexcept>

namespace harness {

std::string Shape::name() const { return std::to_string(rows) + "x" + std::to_string(columns); }

size_t Arguments::bytes() const {
  size_t total = 0;
  for (const Input& input : inputs) total += input.reads * input.tensor.bytes();
  for (const halquant::Tensor& output : outputs) total += output.bytes();
  return total;
}

const std::vector<Operator>& operators() {
  static const std::vector<Operator> all = [] {
    std::vector<Operator> list = dynamic_operators();
    std::ranges::move(static_operators(), std::back_inserter(list));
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
