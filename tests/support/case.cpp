#include "tests/support/case.h"

#include <algorithm>
#include <array>
#include <halquant/halquant.hpp>
#include <stdexcept>
#include <utility>

#include "tests/support/guarded_tensor.h"

namespace support {

Shape strides_with_gap(const Shape& shape, int64_t gap) {
  Shape strides(shape.size());
  int64_t stride = 1;
  for (size_t dim = shape.size(); dim-- > 0;) {
    strides[dim] = stride;
    stride = stride * std::max<int64_t>(shape[dim], 1) + std::exchange(gap, 0);
  }
  return strides;
}

Shape contiguous_strides(const Shape& shape) { return strides_with_gap(shape, 0); }

Shape column_major_strides(const Shape& shape) {
  Shape strides = contiguous_strides(shape);
  strides.end()[-2] = 1;
  strides.end()[-1] = shape.end()[-2];
  return strides;
}

bool is_scales(const Operand& operand) {
  return std::ranges::any_of(
      std::array{"scale", "offset", "zero_point", "counts"},
      [&](const char* word) { return operand.name.find(word) != std::string::npos; });
}

size_t free_dimensions(const Operand& operand) {
  const size_t rank = operand.strides.size();
  if (operand.is_swizzled) return rank - 2;
  return is_scales(operand) || rank == 0 ? rank : rank - 1;
}

void Case::fit_workspace() {
  Tensors described;
  for (const Operand& each : operands) described[each.name] = tensor_of(each, halquant::kCpu);
  halquant::Tensor workspace;
  halquant::throw_if_failed(describe_workspace(described, &workspace));
  operand("workspace").values = Array(HQ_F32, {workspace.sizes[0]});
}

Case Case::with_workspace(const DescribeWorkspace& describe) const {
  Case result = *this;
  result.operands.push_back({"workspace", Role::kScratch, Array(HQ_F32, {0})});
  result.describe_workspace = describe;
  result.fit_workspace();
  return result;
}

bool Case::has(const std::string& name) const {
  return std::ranges::count(operands, name, &Operand::name) > 0;
}

Array Case::values(const std::string& name) const { return Case(*this).operand(name).values; }

Operand& Case::operand(const std::string& name) {
  const auto found = std::ranges::find(operands, name, &Operand::name);
  if (found == operands.end()) throw std::logic_error(label + " has no operand " + name);
  return *found;
}

Case Case::with_values(const std::string& name, const Array& values) const {
  Case result = with_strides(name, contiguous_strides(values.shape()));
  result.operand(name).values = values;
  return result;
}

Case Case::with_strides(const std::string& name, Shape strides) const {
  Case result = *this;
  result.operand(name).strides = std::move(strides);
  return result;
}

Case Case::with_slack(const std::string& name, int64_t slack) const {
  Case result = *this;
  result.operand(name).slack = slack;
  return result;
}

Case Case::with_row_gap(int64_t gap) const {
  Case result = *this;
  for (Operand& each : result.operands) {
    if (!is_scales(each) && each.role != Role::kScratch)
      each.strides = strides_with_gap(each.values.shape(), gap);
  }
  return result;
}

std::string to_string(const Shape& shape) {
  std::string text;
  for (const int64_t size : shape)
    text.append(text.empty() ? "" : ", ").append(std::to_string(size));
  return "[" + text + "]";
}

std::string to_string(const Case& test_case) {
  std::string text = test_case.label;
  for (const Operand& operand : test_case.operands) {
    const Shape& shape = operand.values.shape();
    text += "\n  " + operand.name + ": " + hq_dtype_name(operand.values.dtype()) + to_string(shape);
    if (operand.strides != contiguous_strides(shape))
      text += " strides " + to_string(operand.strides);
    if (operand.slack != 0) text += " slack " + std::to_string(operand.slack);
  }
  return text;
}

}  // namespace support
