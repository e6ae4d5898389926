/* The two quantizers of an MLP, called as an engine calls them: in memory that is set up once.
 * This runs on the CPU. On a GPU only the memory and the context differ. */
#include <halquant/halquant.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct operand {
  hq_tensor codes, scales, workspace;
} operand;

static void check(hq_status status) {
  if (status == HQ_OK) return;
  (void)fprintf(stderr, "%s\n", hq_last_error());
  abort();
}

static void allocate(hq_tensor* tensor) {
  size_t bytes = 0;
  check(hq_tensor_bytes(tensor, &bytes));
  tensor->data = bytes > 0 ? malloc(bytes) : NULL;
}

static void allocate_all(operand* out) {
  allocate(&out->codes);
  allocate(&out->scales);
  allocate(&out->workspace);
}

static void prepare(const hq_tensor* x, const hq_tensor* gate_up,
                    const hq_quantize_options* options, operand* norm, operand* swiglu) {
  check(hq_quantize_outputs(x, options, &norm->codes, &norm->scales));
  check(hq_quantize_rms_norm_workspace(x, options, NULL, &norm->workspace));
  allocate_all(norm);
  check(hq_quantize_swiglu_outputs(gate_up, options, &swiglu->codes, &swiglu->scales));
  check(hq_quantize_swiglu_workspace(gate_up, options, &swiglu->workspace));
  allocate_all(swiglu);
}

static void step(const hq_context* context, const hq_tensor* x, const hq_tensor* gamma,
                 const hq_tensor* residual, const hq_tensor* gate_up, hq_quantize_options options,
                 const operand* norm, const operand* swiglu) {
  hq_quantize_rms_norm_options norm_options = HQ_QUANTIZE_RMS_NORM_OPTIONS_INIT;
  norm_options.epsilon = 1e-5F;
  options.workspace = &norm->workspace;
  check(hq_quantize_rms_norm(context, x, gamma, residual, &norm_options, &options, &norm->codes,
                             &norm->scales, NULL));

  /* Here the engine multiplies those codes by its weights, into gate_up. */

  const hq_quantize_swiglu_options swiglu_options = HQ_QUANTIZE_SWIGLU_OPTIONS_INIT;
  options.workspace = &swiglu->workspace;
  check(hq_quantize_swiglu(context, gate_up, &swiglu_options, &options, &swiglu->codes,
                           &swiglu->scales));
}

static hq_tensor vector(void* data, int64_t size) {
  const hq_device cpu = {HQ_CPU, 0};
  hq_tensor tensor;
  check(hq_tensor_init(&tensor, data, HQ_BF16, cpu, 1, &size));
  return tensor;
}

static void print_and_free(const char* name, const operand* out) {
  const unsigned char* codes = out->codes.data;
  printf(", %s: %02x %02x times %g", name, codes[0], codes[1], *(const float*)out->scales.data);
  free(out->codes.data);
  free(out->scales.data);
  free(out->workspace.data);
}

int main(void) {
  /* One token, as the bits of bf16: 1 and -3; 7 and 3.5; 1 and 1; the gates 32 and 32, then the
   * ups 7 and -1. */
  uint16_t x_bits[] = {0x3F80, 0xC040};
  uint16_t gamma_bits[] = {0x40E0, 0x4060};
  uint16_t residual_bits[] = {0x3F80, 0x3F80};
  uint16_t gate_up_bits[] = {0x4200, 0x4200, 0x40E0, 0xBF80};
  const hq_tensor x = vector(x_bits, 2);
  const hq_tensor gamma = vector(gamma_bits, 2);
  const hq_tensor residual = vector(residual_bits, 2);
  const hq_tensor gate_up = vector(gate_up_bits, 4);

  const hq_context context = HQ_CONTEXT_INIT;
  const hq_quantize_options options = HQ_QUANTIZE_OPTIONS_INIT;
  operand norm;
  operand swiglu;
  prepare(&x, &gate_up, &options, &norm, &swiglu);
  step(&context, &x, &gamma, &residual, &gate_up, options, &norm, &swiglu);

  printf("residual: %04x %04x", residual_bits[0], residual_bits[1]);
  print_and_free("norm", &norm);
  print_and_free("swiglu", &swiglu);
  printf("\n");
  return 0;
}
