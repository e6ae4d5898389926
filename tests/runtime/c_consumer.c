/* Compiled as strict C99, which the header promises to be. */
#include "tests/runtime/c_consumer.h"

hq_status round_trip_in_c(const float values[2], uint8_t codes[2], float restored[2]) {
  const hq_context context = HQ_CONTEXT_INIT;
  const hq_dequantize_options dequantize = HQ_DEQUANTIZE_OPTIONS_INIT;
  hq_quantize_options quantize = HQ_QUANTIZE_OPTIONS_INIT;
  const int64_t sizes[] = {1, 2};
  float scale = 0;
  hq_tensor x, q, s, y;
  hq_status status = hq_tensor_init(&x, (void*)values, HQ_F32, context.device, 2, sizes);
  if (status != HQ_OK) return status;

  quantize.rule = HQ_RULE_POW2;
  status = hq_quantize_outputs(&x, &quantize, &q, &s);
  if (status != HQ_OK) return status;
  q.data = codes;
  s.data = &scale;
  status = hq_quantize(&context, &x, &quantize, &q, &s);
  if (status != HQ_OK) return status;

  y = x;
  y.data = restored;
  return hq_dequantize(&context, &q, &s, &dequantize, &y);
}

hq_fp8_quant_blockwise_options blockwise_defaults_in_c(void) {
  const hq_fp8_quant_blockwise_options options = HQ_FP8_QUANT_BLOCKWISE_OPTIONS_INIT;
  return options;
}
