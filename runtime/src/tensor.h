// The description of one tensor.
#pragma once

#include <halquant/halquant.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <initializer_list>
#include <ostream>
#include <span>

#include "formats.h"

namespace hq {

inline int element_bytes(const hq_tensor& tensor) { return info(tensor.dtype).element_bytes(); }

constexpr std::array<hq_dtype, 3> kFloats{HQ_F32, HQ_F16, HQ_BF16};
constexpr std::array<hq_dtype, 4> kByteCodes{HQ_E4M3, HQ_E5M2, HQ_HIF8, HQ_INT8};
constexpr std::array<hq_dtype, 1> kF32Only{HQ_F32};

inline std::span<const hq_dtype> same_as(const hq_tensor& tensor) { return {&tensor.dtype, 1}; }

// For a tensor of floats.
std::span<const hq_dtype> f32_or_same_as(const hq_tensor& tensor);

constexpr int64_t ceil_div(int64_t value, int64_t divisor) {
  return (value + divisor - 1) / divisor;
}

constexpr int64_t round_up(int64_t value, int64_t multiple) {
  return ceil_div(value, multiple) * multiple;
}

// Sizes, without an allocation.
class Shape {
 public:
  Shape() = default;
  Shape(std::initializer_list<int64_t> sizes) : Shape(std::span(sizes.begin(), sizes.size())) {}
  explicit Shape(std::span<const int64_t> sizes) : rank_(static_cast<int>(sizes.size())) {
    std::ranges::copy(sizes, sizes_.begin());
  }
  // A copy of fixed length takes a few instructions. No size past the rank is ever used.
  explicit Shape(const hq_tensor& tensor)
      : sizes_(std::to_array(tensor.sizes)), rank_(tensor.rank) {}

  int rank() const { return rank_; }
  int64_t operator[](int dim) const { return sizes_[dim]; }
  // from_end(0) is the last size.
  int64_t& from_end(int dim) { return sizes_[rank_ - 1 - dim]; }
  Shape without_last() const { return Shape(std::span(sizes_.data(), rank_ - 1)); }
  bool operator==(const Shape& other) const {
    bool equal = rank_ == other.rank_;
    for (int dim = 0; equal && dim < rank_; dim++) equal = sizes_[dim] == other.sizes_[dim];
    return equal;
  }

 private:
  std::array<int64_t, HQ_MAX_RANK> sizes_{};
  int rank_ = 0;
};

// Dimensions that a tensor lacks count as having size 1.
inline int64_t size_from_end(const hq_tensor& tensor, int dim) {
  return dim < tensor.rank ? tensor.sizes[tensor.rank - 1 - dim] : 1;
}

inline int64_t stride_from_end(const hq_tensor& tensor, int dim) {
  return dim < tensor.rank ? tensor.strides[tensor.rank - 1 - dim] : 0;
}

inline bool is_empty(const hq_tensor& tensor) {
  for (int dim = 0; dim < tensor.rank; dim++) {
    if (tensor.sizes[dim] == 0) return true;
  }
  return false;
}

// The elements of a contiguous tensor that has a dimension, and is not empty.
inline int64_t count_of(const hq_tensor& dense) { return dense.sizes[0] * dense.strides[0]; }

// Whether its columns are dense, and its rows are not.
inline bool is_transposed(const hq_tensor& tensor) {
  return tensor.rank > 1 && size_from_end(tensor, 0) > 1 && stride_from_end(tensor, 0) != 1 &&
         stride_from_end(tensor, 1) == 1 && !is_empty(tensor);
}

// The offsets from `data` of a tensor's first byte and of the one after its last.
struct ByteRange {
  int64_t begin = 0;
  int64_t end = 0;

  bool is_empty() const { return begin == end; }
};

// Checks all of a description but `data`: after this, no arithmetic on its sizes overflows.
ByteRange check_description(const char* name, const hq_tensor& tensor);

void check_device(const char* name, hq_device device);

// A row-major description with no data.
hq_tensor contiguous(hq_dtype dtype, hq_device device, const Shape& shape);

// A contiguous vector of `size` elements, starting `offset` elements into `memory`.
hq_tensor vector_in(const hq_tensor& memory, int64_t offset, int64_t size);

// The same memory with the last two dimensions exchanged.
hq_tensor transposed(hq_tensor tensor);

// The same memory with a last stride of 1, which a last dimension of size 1 need not have.
hq_tensor with_dense_rows(hq_tensor tensor);

// A view with one more dimension, in which each dense row is cut into rows of `length`.
hq_tensor cut_rows(hq_tensor tensor, int64_t length);

// A view with one more dimension, in which each `count` rows are a matrix of their own.
hq_tensor group_rows(hq_tensor tensor, int64_t count);

// A view with the shape of `like` that runs through `vector`'s first dimension along `axis`.
hq_tensor spread_along(const hq_tensor& vector, int axis, const hq_tensor& like);

// For messages. It may be a format too.
struct DTypeName {
  hq_dtype dtype;
};
std::ostream& operator<<(std::ostream& out, DTypeName name);
std::ostream& operator<<(std::ostream& out, const Shape& shape);

}  // namespace hq

std::ostream& operator<<(std::ostream& out, hq_device device);
std::ostream& operator<<(std::ostream& out, hq_block block);
