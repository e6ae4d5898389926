#include <halquant/halquant.h>
#include <stdio.h>

int main(void) {
  float values[2][3] = {{1.0F, -56.0F, 0.5F}, {3.0F, 0.0F, 7.0F}};
  uint8_t e4m3[2][3];
  float row_scales[2];
  const int64_t sizes[] = {2, 3};
  const hq_device cpu = {HQ_CPU, 0};
  hq_tensor x, codes, scales;

  /* With NULL for the context and the options: on the CPU, to e4m3, with a scale for each row. */
  if (hq_tensor_init(&x, values, HQ_F32, cpu, 2, sizes) != HQ_OK ||
      hq_tensor_init(&codes, e4m3, HQ_E4M3, cpu, 2, sizes) != HQ_OK ||
      hq_tensor_init(&scales, row_scales, HQ_F32, cpu, 1, sizes) != HQ_OK ||
      hq_quantize(NULL, &x, NULL, &codes, &scales) != HQ_OK) {
    puts(hq_last_error());
    return 1;
  }
  printf("scales: %g %g\n", row_scales[0], row_scales[1]); /* 56 / 448 and 7 / 448 */
  return 0;
}
