/* Quantizes what another Halide library has computed. Each runs on its own threads, and reports
 * an error in its own way. */
#include <HalideRuntime.h>
#include <halquant/halquant.h>
#include <stdio.h>

int ramp(halide_buffer_t* output);

enum { kRows = 2, kColumns = 1 << 17 };
static float values[kRows][kColumns];
static uint8_t e4m3[kRows][kColumns];
static int halide_errors = 0;

static void count_error(void* context, const char* message) {
  (void)context;
  (void)message;
  halide_errors++;
}

int main(void) {
  halide_dimension_t dimensions[] = {{0, kColumns, 1, 0}, {0, kRows, kColumns, 0}};
  halide_buffer_t buffer = {.host = (uint8_t*)values,
                            .type = {halide_type_float, 32, 1},
                            .dimensions = 2,
                            .dim = dimensions};
  halide_set_error_handler(count_error);
  if (ramp(&buffer) != 0 || ramp(NULL) == 0) return 1;

  float row_scales[kRows];
  const hq_tensor x = {values, HQ_F32, 2, {HQ_CPU, 0}, {kRows, kColumns}, {kColumns, 1}};
  const hq_tensor codes = {e4m3, HQ_E4M3, 2, {HQ_CPU, 0}, {kRows, kColumns}, {kColumns, 1}};
  const hq_tensor scales = {row_scales, HQ_F32, 1, {HQ_CPU, 0}, {kRows}, {1}};
  if (hq_quantize(NULL, &x, NULL, &codes, &scales) != HQ_OK) return 2;
  if (hq_quantize(NULL, &x, NULL, &codes, NULL) != HQ_ERROR_VALUE || halide_errors != 1) return 3;
  printf("scales: %g %g\n", row_scales[0], row_scales[1]);
  return 0;
}
