// The checks that every operator makes, before anything is written.
#pragma once

#include <halquant/halquant.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <span>

#include "status.h"
#include "tensor.h"

namespace hq {

// A struct that starts with its size, from a caller whose header may be older or newer than ours.
// `first_size` is its size in the release that introduced it.
template <typename Struct>
Struct read_sized(const char* name, const Struct* given, Struct defaults, size_t first_size) {
  if (given == nullptr) return defaults;
  constexpr size_t kLargest = 4096;
  const size_t size = given->struct_size;
  if (size < first_size || size > kLargest) {
    fail(HQ_ERROR_VALUE, name, ".struct_size is ", size, "; it must be the size of the struct, ",
         sizeof(Struct), " in this version");
  }
  const auto* bytes = reinterpret_cast<const unsigned char*>(given);
  for (size_t n = sizeof(Struct); n < size; n++) {
    if (bytes[n] == 0) continue;
    fail(HQ_ERROR_UNSUPPORTED, name, ".struct_size is ", size,
         ", and it sets a field that this version of the library does not know");
  }
  std::memcpy(&defaults, given, std::min(size, sizeof(Struct)));
  return defaults;
}

hq_context read_context(const hq_context* given, hq_device default_device);

void check_dtype(const char* name, hq_dtype dtype, std::span<const hq_dtype> allowed);
// The same for an option.
void check_format(const char* name, hq_dtype format, std::span<const hq_dtype> allowed);
void check_rank(const char* name, const hq_tensor& tensor, int least, int most = HQ_MAX_RANK);
void check_shape(const char* name, const hq_tensor& tensor, const Shape& expected);
void check_is_number(const char* name, const hq_tensor& tensor);
void check_finite(const char* name, float value);
void check_finite_and_not_negative(const char* name, float value);
void check_reserved(const char* name, int32_t value);
bool read_flag(const char* name, int32_t value);

// A tensor whose `data` is not used.
const hq_tensor& read_description(const char* name, const hq_tensor* tensor,
                                  std::span<const hq_dtype> allowed);

enum class Layout {
  kContiguous,
  kRows,           // Stride 1 in the last dimension.
  kRowsOrColumns,  // Or in the one before it.
  kAny,
};

// The tensors of one call. The first one stands in for a missing context.
class Arguments {
 public:
  explicit Arguments(const hq_context* context) : given_context_(context) {}

  const hq_tensor& input(const char* name, const hq_tensor* tensor,
                         std::span<const hq_dtype> allowed, Layout layout) {
    return add(name, tensor, allowed, layout, false);
  }

  const hq_tensor& output(const char* name, const hq_tensor* tensor,
                          std::span<const hq_dtype> allowed, Layout layout) {
    return add(name, tensor, allowed, layout, true);
  }

  // Tensors with the shape and dtype of `like`.
  const hq_tensor& input_like(const char* name, const hq_tensor* tensor, const hq_tensor& like,
                              Layout layout = Layout::kRows) {
    check_shape(name, input(name, tensor, same_as(like), layout), Shape(like));
    return *tensor;
  }

  const hq_tensor& output_like(const char* name, const hq_tensor* tensor, const hq_tensor& like,
                               Layout layout = Layout::kRows) {
    check_shape(name, output(name, tensor, same_as(like), layout), Shape(like));
    return *tensor;
  }

  // A tensor with one element, of any rank.
  const hq_tensor& number(const char* name, const hq_tensor* tensor,
                          std::span<const hq_dtype> allowed) {
    check_is_number(name, input(name, tensor, allowed, Layout::kAny));
    return *tensor;
  }

  // Scratch memory of at least `size` floats. With 0 it may be NULL.
  hq_tensor workspace(const char* name, const hq_tensor* tensor, int64_t size);

  // Checks the tensors against each other and against the device.
  hq_context finish() const;

 private:
  struct Entry {
    const char* name;
    const hq_tensor* tensor;
    ByteRange range;
    bool is_output;
  };

  const hq_tensor& add(const char* name, const hq_tensor* given, std::span<const hq_dtype> allowed,
                       Layout layout, bool is_output);

  const hq_context* given_context_;
  std::array<Entry, 9> entries_;
  size_t count_ = 0;
};

}  // namespace hq
