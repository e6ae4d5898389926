// The measures by which upstream suites accept a result.
#pragma once

#include <halquant/halquant.h>

#include "tests/reference/dynamic.h"
#include "tests/support/case.h"

namespace support {

double cosine(const Array& a, const Array& b);

// Of a matrix with plain scales, dequantized to f32, against x.
double rms_error(const Array& x, const reference::Quantized& quantized, hq_block block);

}  // namespace support
