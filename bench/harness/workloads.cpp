#include "bench/harness/workloads.h"

namespace harness {

std::string Workload::name() const {
  const std::string codes = format == HQ_E4M3 ? "" : std::string("_") + hq_dtype_name(format);
  return op->name + codes + "/" + hq_dtype_name(dtype) + "/" + shape.name();
}

Arguments Workload::describe(hq_device device) const {
  Arguments arguments = op->describe({nullptr, dtype, {shape.rows, shape.columns}, device});
  const auto set_format = [this](halquant::Tensor& tensor) {
    if (tensor.dtype == HQ_E4M3) tensor.dtype = format;
  };
  for (Input& input : arguments.inputs) set_format(input.tensor);
  for (halquant::Tensor& output : arguments.outputs) set_format(output);
  return arguments;
}

std::vector<Workload> every_operator(hq_dtype dtype, Shape shape) {
  std::vector<Workload> workloads;
  for (const Operator& op : operators()) {
    const int64_t multiples = (shape.columns + op.columns_multiple - 1) / op.columns_multiple;
    workloads.push_back({&op, dtype, {shape.rows, multiples * op.columns_multiple}});
  }
  return workloads;
}

}  // namespace harness
