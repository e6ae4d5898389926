// Inputs that are hard for mxfp8, mxfp4, nvfp4 and int4.
#pragma once

#include <halquant/halquant.h>

#include <vector>

#include "tests/support/small_block_cases.h"

namespace support {

// Any codes for values of this shape, under plain scales of every kind.
reference::Quantized random_small_blocks(const hq_quantize_options& options, const Shape& shape,
                                         hq_dtype int4_scales, uint64_t seed = 0);

// A row for each of the scales, with every byte of codes under it.
reference::Quantized every_code_under(const Array& scales, const hq_quantize_options& options);

// A block for each of the maxima, filled with the values that its scale takes closest to the ties
// of the codes, and their neighbours.
Array blocks_near_ties(const Array& maxima, const hq_quantize_options& options,
                       float global_scale = kSomeGlobalScale);

// Blocks that start with `maximum`, and hold all of the values that are no larger.
Array blocks_under(float maximum, const Array& values, int64_t width);

// For each exponent of a 16-bit dtype, blocks that start with its largest value, and hold every
// value of that binade and of the `binades` below it.
Array blocks_under_each_exponent(hq_dtype dtype, int64_t binades, int64_t width);

// The values as one block per row, filled up with zeros.
Array in_blocks(const Array& values, int64_t width);

// 4-bit codes in order, as one row of pairs.
Array packed(hq_dtype dtype, const std::vector<uint32_t>& codes);

}  // namespace support
