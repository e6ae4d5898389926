// Whether tensors share memory. Deciding that exactly is NP-hard, so both tests may say yes for
// strides that interleave in unusual ways, and never say no wrongly.
#pragma once

#include "tensor.h"

namespace hq {

bool may_overlap_itself(const hq_tensor& tensor);

// Sees that column ranges of one buffer are apart, such as rows of codes each followed by its
// scales.
bool may_overlap(const hq_tensor& first, ByteRange first_range, const hq_tensor& second,
                 ByteRange second_range);

}  // namespace hq
