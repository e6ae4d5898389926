#include <halquant/halquant.h>
#include <stdio.h>
#include <stdlib.h>

static hq_status allocate(hq_tensor* tensor) {
  size_t bytes = 0;
  const hq_status status = hq_tensor_bytes(tensor, &bytes);
  if (status == HQ_OK) tensor->data = malloc(bytes);
  return status;
}

static hq_status to_mxfp4(const hq_tensor* x, hq_tensor* codes, hq_tensor* scales) {
  const hq_quantize_options options = HQ_QUANTIZE_OPTIONS_FOR(HQ_MXFP4);
  hq_status status = hq_quantize_outputs(x, &options, codes, scales);
  if (status == HQ_OK) status = allocate(codes);
  if (status == HQ_OK) status = allocate(scales);
  return status == HQ_OK ? hq_quantize(NULL, x, &options, codes, scales) : status;
}

int main(void) {
  float values[] = {1.0F, -12.0F};
  const int64_t size = 2;
  const hq_device cpu = {HQ_CPU, 0};
  hq_tensor x, codes = {0}, scales = {0};
  hq_status status = hq_tensor_init(&x, values, HQ_F32, cpu, 1, &size);
  if (status == HQ_OK) status = to_mxfp4(&x, &codes, &scales);
  if (status == HQ_OK) {
    /* 0.5 and -6, under the scale 2. */
    printf("codes: %02x, scale: %d\n", *(uint8_t*)codes.data, *(uint8_t*)scales.data);
  } else {
    puts(hq_last_error());
  }
  free(codes.data);
  free(scales.data);
  return status;
}
