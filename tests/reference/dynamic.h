// Quantization with f32 scales, one block at a time, as docs/operators.md writes it.
#pragma once

#include <halquant/halquant.h>

#include <span>

#include "tests/reference/array.h"

namespace reference {

inline constexpr uint32_t kScaleOne = 0x3F800000;

struct Quantized {
  Array codes;
  Array scales;
};

// T: the value that a block's largest element is scaled to.
float scale_max(const hq_quantize_options& options);

// NaN if there is one.
float largest_magnitude(std::span<const float> values);

// Finite values under a finite scale stay within the range of `dtype`.
void multiply_saturating(std::span<float> values, float scale, hq_dtype dtype);

Shape codes_shape(Shape shape, hq_format format);
Shape plain_scale_shape(const Shape& shape, hq_block block);

Array encode(const Array& x, hq_dtype format);

// The scales are plain, whatever the options' layout.
Quantized quantize(const Array& x, hq_quantize_options options);

Quantized quantize_by_given_scale(const Array& x, float scale, hq_dtype format);

// The scales may be padded, or packed as ue8m0.
Array dequantize(const Quantized& in, hq_block block, hq_dtype dtype);

Quantized fp8_quant(const Array& x);

// Paddle's operator is these two steps, on x and on its transpose.
Quantized blockwise_quantize(const Array& x, const hq_fp8_quant_blockwise_options& options);
Array blockwise_scales(const Quantized& plain, const hq_fp8_quant_blockwise_options& options);

}  // namespace reference
