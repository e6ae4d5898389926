#ifndef HALQUANT_TESTS_C_CONSUMER_H
#define HALQUANT_TESTS_C_CONSUMER_H

#include <halquant/halquant.h>

#ifdef __cplusplus
extern "C" {
#endif

hq_status round_trip_in_c(const float values[2], uint8_t codes[2], float restored[2]);
hq_status nvfp4_round_trip_in_c(const float values[2], uint8_t* codes, float restored[2]);

/* Both give int8 codes and one scale. */
hq_status add_and_norm_in_c(const float values[2], const float gamma[2], float residual[2],
                            int8_t codes[2], float* scale);
hq_status swiglu_in_c(const float gates_and_ups[4], float limit, int8_t codes[2], float* scale);

hq_fp8_quant_blockwise_options blockwise_defaults_in_c(void); /* NOLINT(modernize-*): this is C */

#ifdef __cplusplus
}
#endif

#endif /* HALQUANT_TESTS_C_CONSUMER_H */
