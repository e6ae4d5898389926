#include "tests/reference/array.h"

#include <algorithm>
#include <functional>
#include <numeric>
#include <stdexcept>
#include <utility>

#include "tests/reference/codec.h"
#include "tests/reference/parallel.h"

namespace reference {

int64_t element_count(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

Array::Array(hq_dtype dtype, Shape shape)
    : dtype_(dtype),
      width_(element_bytes(dtype)),
      shape_(std::move(shape)),
      data_(std::make_unique_for_overwrite<std::byte[]>(count() * width_)) {}

Array Array::of_bits(hq_dtype dtype, const std::vector<uint32_t>& bits) {
  Array result(dtype, {std::ssize(bits)});
  for (int64_t i = 0; i < std::ssize(bits); i++) result.set_bits(i, bits[i]);
  return result;
}

Array Array::of_values(hq_dtype dtype, const std::vector<float>& values) {
  Array result(dtype, {std::ssize(values)});
  result.write(0, values);
  return result;
}

Array Array::filled(hq_dtype dtype, Shape shape, float value) {
  const std::vector<float> values(element_count(shape), value);
  return of_values(dtype, values).reshaped(std::move(shape));
}

int64_t Array::batches() const {
  return shape_.size() < 3 ? 1 : element_count(Shape(shape_.begin(), shape_.end() - 2));
}

float Array::value(int64_t index) const { return Codec::of(dtype_).decode(bits(index)); }

void Array::set_value(int64_t index, float value) {
  set_bits(index, Codec::of(dtype_).encode(value));
}

std::vector<float> Array::values(int64_t first, int64_t length) const {
  std::vector<float> result(length);
  read(first, result);
  return result;
}

void Array::read(int64_t first, std::span<float> values) const {
  Codec::of(dtype_).decode(data() + first * width_, values);
}

void Array::write(int64_t first, std::span<const float> values) {
  Codec::of(dtype_).encode(values, data() + first * width_);
}

Array Array::reshaped(Shape shape) const {
  if (element_count(shape) != count()) throw std::logic_error("reshaped: another element count");
  Array result = *this;
  result.shape_ = std::move(shape);
  return result;
}

Array Array::transposed() const {
  const int64_t height = rows();
  const int64_t width = columns();
  Shape shape = shape_;
  std::swap(shape.end()[-1], shape.end()[-2]);
  Array result(dtype_, shape);
  constexpr int64_t kBand = 64;  // rows at a time, for the cache
  const int64_t bands = ceil_div(height, kBand);
  parallel_for(batches() * bands, kBand * width, [&](int64_t task) {
    const int64_t first = task / bands * height * width;
    const int64_t top = task % bands * kBand;
    for (int64_t column = 0; column < width; column++) {
      for (int64_t row = top; row < std::min(height, top + kBand); row++) {
        result.set_bits(first + column * height + row, bits(first + row * width + column));
      }
    }
  });
  return result;
}

Array Array::padded(int64_t new_rows, int64_t new_columns, uint32_t fill) const {
  Shape shape = shape_;
  shape.end()[-2] = new_rows;
  shape.end()[-1] = new_columns;
  Array result(dtype_, shape);
  int64_t from = 0;
  int64_t to = 0;
  for (int64_t batch = 0; batch < batches(); batch++) {
    for (int64_t row = 0; row < new_rows; row++) {
      for (int64_t column = 0; column < new_columns; column++) {
        result.set_bits(to++, row < rows() && column < columns() ? bits(from++) : fill);
      }
    }
  }
  return result;
}

}  // namespace reference
