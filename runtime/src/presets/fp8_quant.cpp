// TileOPs' operator: one setting of hq_quantize(), with the scales first.
#include "ops/quantize.h"

namespace {

constexpr hq_quantize_options kOptions = [] {
  hq_quantize_options options = HQ_QUANTIZE_OPTIONS_INIT;
  options.amax_floor = 1e-4F;
  return options;
}();

}  // namespace

hq_status hq_fp8_quant_outputs(const hq_tensor* x, hq_tensor* scales, hq_tensor* codes) {
  return hq::guarded(__func__, [&] { hq::describe_quantized(x, &kOptions, codes, scales); });
}

hq_status hq_fp8_quant(const hq_context* context, const hq_tensor* x, const hq_tensor* scales,
                       const hq_tensor* codes) {
  return hq::guarded(__func__, [&] { hq::quantize(context, x, &kOptions, codes, scales); });
}
