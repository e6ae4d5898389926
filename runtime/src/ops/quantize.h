// The options and outputs of hq_quantize(), which the operators that end in it share.
#pragma once

#include <halquant/halquant.h>

#include "arguments.h"
#include "ops/quantization.h"

namespace hq {

struct OutputNames {
  const char* codes = "codes";
  const char* scales = "scales";
};

// `values` is the tensor that is quantized. Only run() uses its data.
class QuantizeCall {
 public:
  explicit QuantizeCall(const hq_quantize_options* given);

  void describe(const hq_tensor& values, hq_tensor* codes, hq_tensor* scales) const;

  // Whether a kernel can write the codes transposed, and so take a transposed input.
  bool can_transpose() const;

  // In floats. Long rows can do without theirs, at a cost in time.
  int64_t workspace_for(const hq_tensor& values) const;

  // Checks the outputs, and the tensors among the options but the workspace.
  void read_tensors(Arguments& arguments, const hq_tensor& values, const hq_tensor* codes,
                    const hq_tensor* scales, OutputNames names = {});
  // An empty vector for a size of 0.
  hq_tensor read_workspace(Arguments& arguments, int64_t size) const;

  void run(const hq_context& context, const hq_tensor& values, const hq_tensor& workspace) const;

  const Quantization& job() const { return job_; }
  const QuantizedTensors& outputs() const { return outputs_; }
  bool has_workspace() const { return options_.workspace != nullptr; }
  const hq_tensor* given_scale() const { return options_.scale; }

 private:
  void run_in_two_passes(const hq_context& context, const hq_tensor& values,
                         const hq_tensor& workspace) const;

  hq_quantize_options options_;
  Quantization job_;
  QuantizedTensors outputs_{};
};

// hq_quantize_outputs() and hq_quantize(), for the presets.
void describe_quantized(const hq_tensor* x, const hq_quantize_options* options, hq_tensor* codes,
                        hq_tensor* scales);
void quantize(const hq_context* context, const hq_tensor* x, const hq_quantize_options* options,
              const hq_tensor* codes, const hq_tensor* scales);

}  // namespace hq
