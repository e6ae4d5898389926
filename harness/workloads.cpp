#include "harness/workloads.h"

#include <array>
#include <string_view>
#include <utility>

namespace harness {
namespace {

constexpr std::array kMainOperators = {
    "quantize_1x128_divide",      "quantize_1x128_multiply", "quantize_128x128_divide",
    "quantize_128x128_multiply",  "quantize_row_divide",     "quantize_row_multiply",
    "dequantize_1x128",           "dequantize_128x128",      "dequantize_row",
    "blockwise_1x128_transposed",
};

Shape with_columns(Shape shape, int64_t columns) {
  return {shape.rows * shape.columns / columns, columns};
}

}  // namespace

std::string Shape::name() const { return std::to_string(rows) + "x" + std::to_string(columns); }

std::string Workload::name() const {
  return op->name + "/" + hq_dtype_name(dtype) + "/" + shape.name();
}

Arguments Workload::describe(hq_device device) const {
  return op->describe({nullptr, dtype, {shape.rows, shape.columns}, device});
}

std::vector<Workload> every_operator(hq_dtype dtype, Shape shape) {
  std::vector<Workload> workloads;
  for (const Operator& op : operators()) workloads.push_back({&op, dtype, shape});
  return workloads;
}

std::vector<Workload> benchmark_workloads(hq_device_type device) {
  const Shape large = device == HQ_CPU ? kLargeShape : Shape{32768, 7168};
  const std::pair<hq_dtype, Shape> variations[] = {
      {HQ_F16, large},
      {HQ_F32, large},
      {HQ_BF16, with_columns(large, 32)},
      {HQ_BF16, with_columns(large, 64)},
      {HQ_BF16, {8184, 2560}},
      {HQ_BF16, {8191, 7164}},
  };
  std::vector<Workload> workloads;
  const auto add = [&](std::string_view prefix, hq_dtype dtype, Shape shape) {
    for (const Operator& op : operators()) {
      if (op.name.starts_with(prefix)) workloads.push_back({&op, dtype, shape});
    }
  };
  for (const Operator& op : dynamic_operators()) {
    workloads.push_back({&find_operator(op.name), HQ_BF16, large});
  }
  for (const auto& [dtype, shape] : variations) {
    for (const char* name : kMainOperators) {
      workloads.push_back({&find_operator(name), dtype, shape});
    }
  }
  add("qat", HQ_BF16, {38344, 2048});
  add("affine", HQ_F32, {8192, 4096});
  add("affine_short_inner", HQ_F32, {8192, 4608});  // 512 channels of 3x3
  add("affine", HQ_BF16, {16384, 4096});
  for (const int64_t width : {4096, 7168}) add("rms_norm", HQ_BF16, with_columns(large, width));
  return workloads;
}

}  // namespace harness
