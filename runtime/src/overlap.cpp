#include "overlap.h"

#include <cstdlib>

namespace hq {
namespace {

int64_t byte_stride(const hq_tensor& tensor, int dim) {
  return tensor.sizes[dim] > 1 ? std::abs(tensor.strides[dim]) * element_bytes(tensor) : 0;
}

// The length of the one run that the tensor's addresses fill, modulo `period`.
int64_t run_length(const hq_tensor& tensor, int64_t period) {
  int64_t length = element_bytes(tensor);
  for (int dim = 0; dim < tensor.rank; dim++) {
    const int64_t stride = byte_stride(tensor, dim);
    if (stride % period != 0) length += stride * (tensor.sizes[dim] - 1);
  }
  return length;
}

}  // namespace

bool may_overlap_itself(const hq_tensor& tensor) {
  // Each stride must step over everything that the smaller ones reach.
  for (int dim = 0; dim < tensor.rank; dim++) {
    if (tensor.sizes[dim] <= 1) continue;
    const int64_t stride = byte_stride(tensor, dim);
    int64_t reach = element_bytes(tensor);
    for (int other = 0; other < tensor.rank; other++) {
      const int64_t smaller = byte_stride(tensor, other);
      if (other != dim && smaller <= stride) reach += smaller * (tensor.sizes[other] - 1);
    }
    if (stride < reach) return true;
  }
  return false;
}

bool may_overlap(const hq_tensor& first, ByteRange first_range, const hq_tensor& second,
                 ByteRange second_range) {
  const auto distance = static_cast<int64_t>(reinterpret_cast<uintptr_t>(second.data) -
                                             reinterpret_cast<uintptr_t>(first.data));
  if (distance >= first_range.end - second_range.begin ||
      distance <= first_range.begin - second_range.end) {
    return false;
  }
  for (int dim = 0; dim < first.rank; dim++) {
    const int64_t period = byte_stride(first, dim);
    if (period == 0) continue;
    const int64_t start =
        ((distance + second_range.begin - first_range.begin) % period + period) % period;
    if (start >= run_length(first, period) && start + run_length(second, period) <= period) {
      return false;
    }
  }
  return true;
}

}  // namespace hq
