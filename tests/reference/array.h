// Contiguous row-major arrays on the host. From halquant, the reference takes only names: its
// enumerations and option structs.
#pragma once

#include <halquant/halquant.h>

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <span>
#include <vector>

namespace reference {

using Shape = std::vector<int64_t>;

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

int64_t element_count(const Shape& shape);

constexpr int64_t element_bytes(hq_dtype dtype) {
  if (dtype == HQ_F32 || dtype == HQ_INT32) return 4;
  return dtype == HQ_F16 || dtype == HQ_BF16 ? 2 : 1;
}

// 4-bit codes come in pairs.
constexpr int64_t numbers_per_element(hq_dtype dtype) {
  return dtype == HQ_E2M1X2 || dtype == HQ_INT4X2 ? 2 : 1;
}

inline uint32_t load_bits(const std::byte* from, int64_t bytes) {
  uint32_t word = 0;
  uint16_t half = 0;
  if (bytes == 1) return std::to_integer<uint32_t>(*from);
  if (bytes == 2) std::memcpy(&half, from, 2);
  if (bytes == 4) std::memcpy(&word, from, 4);
  return word | half;
}

// Copies share their elements, so that full-size cases can be passed around freely.
class Array {
 public:
  Array() = default;
  Array(hq_dtype dtype, Shape shape);  // uninitialised

  static Array of_bits(hq_dtype dtype, const std::vector<uint32_t>& bits);
  static Array of_values(hq_dtype dtype, const std::vector<float>& values);
  static Array filled(hq_dtype dtype, Shape shape, float value);

  hq_dtype dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  int64_t count() const { return element_count(shape_); }
  std::byte* data() const { return data_.get(); }

  // The array as a batch of matrices. A vector is one row.
  int64_t columns() const { return shape_.empty() ? 1 : shape_.back(); }
  int64_t rows() const { return shape_.size() < 2 ? 1 : shape_[shape_.size() - 2]; }
  int64_t batches() const;

  uint32_t bits(int64_t index) const { return load_bits(data() + index * width_, width_); }
  void set_bits(int64_t index, uint32_t bits) {
    const auto half = static_cast<uint16_t>(bits);
    if (width_ == 1) data()[index] = static_cast<std::byte>(bits);
    if (width_ == 2) std::memcpy(data() + index * 2, &half, 2);
    if (width_ == 4) std::memcpy(data() + index * 4, &bits, 4);
  }

  // These, and the runs below, are not for pairs.
  float value(int64_t index) const;
  void set_value(int64_t index, float value);

  // A run of neighbouring elements.
  std::vector<float> values(int64_t first, int64_t length) const;
  void read(int64_t first, std::span<float> values) const;
  void write(int64_t first, std::span<const float> values);

  Array reshaped(Shape shape) const;

  // Each matrix.
  Array transposed() const;

  // Each matrix grown to this size, with `fill` in the new elements.
  Array padded(int64_t new_rows, int64_t new_columns, uint32_t fill) const;

 private:
  hq_dtype dtype_ = HQ_F32;
  int64_t width_ = 4;
  Shape shape_{0};
  std::shared_ptr<std::byte[]> data_;
};

}  // namespace reference
