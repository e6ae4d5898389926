// One call of an operator with its right answer, described apart from any target or memory.
#pragma once

#include <halquant/halquant.h>

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "tests/reference/array.h"

namespace support {

using reference::Array;
using reference::Shape;

enum class Role {
  kInput,
  kOutput,        // compared byte for byte
  kOutputAnyNan,  // likewise, but one NaN is as good as another
  kScratch,       // written, but with no right answer
};

Shape contiguous_strides(const Shape& shape);

// Row-major, with unused elements after each row.
Shape strides_with_gap(const Shape& shape, int64_t gap);

// Contiguous, but with the last two dimensions swapped in memory.
Shape column_major_strides(const Shape& shape);

struct Operand {
  std::string name;  // as in the C header
  Role role;
  Array values;  // an input's elements, or those expected of an output
  Shape strides = contiguous_strides(values.shape());
  int64_t slack = 0;  // elements between the tensor and its guard page, to misalign it
  bool is_swizzled = false;

  // What an output that is updated in place holds before the call.
  std::optional<Array> before = std::nullopt;

  // A byte for each element. One with a 0 counts as a gap: it is poison, or behind the guard page.
  std::optional<Array> in_use = std::nullopt;

  bool uses(int64_t index) const { return !in_use || in_use->bits(index) != 0; }
};

inline bool is_output(const Operand& operand) { return operand.role != Role::kInput; }

inline bool is_result(const Operand& operand) {
  return is_output(operand) && operand.role != Role::kScratch;
}

// Scales may have any strides, unless they are swizzled, and so may counts, offsets, zero points
// and their gradients. The other operands have stride 1 in the last dimension.
bool is_scales(const Operand& operand);

// How many dimensions, from the first, have strides that a caller may choose.
size_t free_dimensions(const Operand& operand);

struct Tensors : std::map<std::string, hq_tensor> {
  // NULL if the case has no such operand.
  const hq_tensor* operator()(const std::string& name) const {
    return contains(name) ? &at(name) : nullptr;
  }
};

using Call = std::function<hq_status(const hq_context*, const Tensors&)>;

// A `_workspace` function, with its options bound.
using DescribeWorkspace = std::function<hq_status(const Tensors&, hq_tensor* workspace)>;

struct Case {
  std::string label;  // the operator and its options
  Call call;
  std::vector<Operand> operands;
  DescribeWorkspace describe_workspace = nullptr;  // if that depends on the strides of x or y

  bool has(const std::string& name) const;

  // All but the backward of a scale for the whole tensor do.
  bool takes_strides() const { return !has("dw") || !has("workspace"); }

  // Gives `workspace` exactly the length that the library asks for.
  void fit_workspace();
  Case with_workspace(const DescribeWorkspace& describe) const;

  Operand& operand(const std::string& name);
  Array values(const std::string& name) const;
  Case with_values(const std::string& name, const Array& values) const;  // contiguous
  Case with_strides(const std::string& name, Shape strides) const;
  Case with_slack(const std::string& name, int64_t slack) const;

  // Leaves a gap after each row of all operands but the scales.
  Case with_row_gap(int64_t gap) const;
};

std::string to_string(const Shape& shape);
std::string to_string(const Case& test_case);

}  // namespace support
