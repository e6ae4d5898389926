// The end of an operator that quantizes: its options, outputs and workspace.
#pragma once

#include "call.h"

namespace halquant::python {

struct Quantized {
  Array codes;
  Array scales;
};

class Quantization {
 public:
  // `given` has the options, in the order of halquant/_options.py's quantization().
  Quantization(Call& call, const nb::args& given);

  // The options point into this.
  Quantization(const Quantization&) = delete;
  Quantization& operator=(const Quantization&) = delete;

  // For hq_quantize(). It is copied only if no kernel takes its layout.
  static Array input(Call& call, nb::handle values, const nb::args& given);

  Quantized allocate(const hq_tensor& x,
                     decltype(&hq_quantize_outputs) describe = hq_quantize_outputs) const;

  // Arrays of the caller's to write into.
  Quantized outputs(nb::handle codes, nb::handle scales);

  const hq_quantize_options& options() const { return options_; }

  // With the workspace that the runtime has described, unless that is empty.
  const hq_quantize_options& options_with(const hq_tensor& workspace);

  // With the one that hq_quantize() needs for `values`.
  const hq_quantize_options& options_for(const hq_tensor& values);

 private:
  Call& call_;
  const hq::Format& format_;
  Array scale_;
  Array global_scale_;
  Array counts_;
  Array workspace_{};
  hq_quantize_options options_ = HQ_QUANTIZE_OPTIONS_INIT;
};

}  // namespace halquant::python
