// Kernels carry each number as an unsigned integer, because Halide's own narrow floats lose NaN or
// do not compile for PTX.
#pragma once

#include <Halide.h>

#include "runtime/src/formats.h"

namespace hq::gen {

// Of an element of a buffer.
inline Halide::Type storage_type(hq_dtype dtype) {
  return Halide::UInt(8 * info(dtype).element_bytes());
}

inline bool is_paired(hq_dtype dtype) { return info(dtype).numbers_per_element() == 2; }

}  // namespace hq::gen
