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

hq_status nvfp4_round_trip_in_c(const float values[2], uint8_t* codes, float restored[2]) {
  const hq_device cpu = {HQ_CPU, 0};
  hq_quantize_options quantize = HQ_QUANTIZE_OPTIONS_FOR(HQ_NVFP4);
  hq_dequantize_options dequantize = HQ_DEQUANTIZE_OPTIONS_FOR(HQ_NVFP4);
  const int64_t sizes[] = {1, 2};
  float global_scale = 0, scratch[8];
  uint8_t scale = 0;
  hq_tensor x, g, workspace, q, s, y;
  hq_status status = hq_tensor_init(&x, (void*)values, HQ_F32, cpu, 2, sizes);
  if (status == HQ_OK) status = hq_tensor_init(&g, &global_scale, HQ_F32, cpu, 1, sizes);
  if (status == HQ_OK) status = hq_global_scale_workspace(&x, &workspace);
  if (status != HQ_OK) return status;
  workspace.data = scratch;
  workspace.sizes[0] = sizeof scratch / sizeof scratch[0];

  quantize.global_scale = dequantize.global_scale = &g;
  status = hq_global_scale(NULL, &x, &g, &workspace);
  if (status == HQ_OK) status = hq_quantize_outputs(&x, &quantize, &q, &s);
  if (status != HQ_OK) return status;
  q.data = codes;
  s.data = &scale;
  status = hq_quantize(NULL, &x, &quantize, &q, &s);
  if (status != HQ_OK) return status;

  y = x;
  y.data = restored;
  return hq_dequantize(NULL, &q, &s, &dequantize, &y);
}

/* f32 takes two kernels, and so a workspace. */
hq_status add_and_norm_in_c(const float values[2], const float gamma[2], float residual[2],
                            int8_t codes[2], float* scale) {
  const hq_device cpu = {HQ_CPU, 0};
  hq_quantize_options quantize = HQ_QUANTIZE_OPTIONS_FOR(HQ_INT8);
  hq_quantize_rms_norm_options norm = HQ_QUANTIZE_RMS_NORM_OPTIONS_INIT;
  const int64_t size = 2;
  float scratch[64];
  hq_tensor x, g, r, workspace, q, s;
  hq_status status = hq_tensor_init(&x, (void*)values, HQ_F32, cpu, 1, &size);
  if (status == HQ_OK) status = hq_quantize_outputs(&x, &quantize, &q, &s);
  if (status == HQ_OK) status = hq_quantize_rms_norm_workspace(&x, &quantize, NULL, &workspace);
  if (status != HQ_OK) return status;
  g = r = x;
  g.data = (void*)gamma;
  r.data = residual;
  q.data = codes;
  s.data = scale;
  workspace.data = scratch;
  workspace.sizes[0] = sizeof scratch / sizeof scratch[0];

  quantize.workspace = &workspace;
  norm.epsilon = 0;
  return hq_quantize_rms_norm(NULL, &x, &g, &r, &norm, &quantize, &q, &s, NULL);
}

hq_status swiglu_in_c(const float gates_and_ups[4], float limit, int8_t codes[2], float* scale) {
  const hq_device cpu = {HQ_CPU, 0};
  hq_quantize_options quantize = HQ_QUANTIZE_OPTIONS_FOR(HQ_INT8);
  hq_quantize_swiglu_options swiglu = HQ_QUANTIZE_SWIGLU_OPTIONS_INIT;
  const int64_t size = 4;
  float scratch[64];
  hq_tensor x, workspace, q, s;
  hq_status status = hq_tensor_init(&x, (void*)gates_and_ups, HQ_F32, cpu, 1, &size);
  if (status == HQ_OK) status = hq_quantize_swiglu_outputs(&x, &quantize, &q, &s);
  if (status == HQ_OK) status = hq_quantize_swiglu_workspace(&x, &quantize, &workspace);
  if (status != HQ_OK) return status;
  q.data = codes;
  s.data = scale;
  workspace.data = scratch;
  workspace.sizes[0] = sizeof scratch / sizeof scratch[0];

  quantize.workspace = &workspace;
  swiglu.limit = limit;
  swiglu.has_limit = 1;
  return hq_quantize_swiglu(NULL, &x, &swiglu, &quantize, &q, &s);
}

hq_fp8_quant_blockwise_options blockwise_defaults_in_c(void) {
  const hq_fp8_quant_blockwise_options options = HQ_FP8_QUANT_BLOCKWISE_OPTIONS_INIT;
  return options;
}
