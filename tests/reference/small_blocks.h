// mxfp8, mxfp4, nvfp4 and int4, one block at a time, as docs/operators.md writes them.
#pragma once

#include <halquant/halquant.h>

#include "tests/reference/dynamic.h"

namespace reference {

float global_scale(const Array& x);

// The scales are plain, whatever the options' layout. Only nvfp4 reads `global_scale`.
Quantized quantize_small_blocks(const Array& x, const hq_quantize_options& options,
                                float global_scale);

// Likewise. The options must name the format.
Array dequantize_small_blocks(const Quantized& in, const hq_dequantize_options& options,
                              float global_scale, hq_dtype dtype);

// Plain one-byte scales in the swizzled layout, with `fill` as the padding.
Array swizzled(const Array& scales, uint32_t fill = 0);

}  // namespace reference
