#include "cli/reading/values.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <vector>

#include "bench/harness/floats.h"

namespace cli {
namespace {

template <typename T>
T load(std::span<const std::byte> bytes, size_t index) {
  T value;
  std::memcpy(&value, bytes.data() + index * sizeof(T), sizeof(T));
  return value;
}

// The first whose magnitude, as bits, is at least `least`.
template <typename Bits>
std::optional<size_t> find_from(std::span<const std::byte> values, Bits least) {
  constexpr Bits kMagnitude = static_cast<Bits>(-1) >> 1;
  const auto is_found = [&](size_t i) { return (load<Bits>(values, i) & kMagnitude) >= least; };
  // With no early exit this loop vectorizes, and it is the only one that good weights meet.
  Bits any = 0;
  for (size_t i = 0; i < values.size() / sizeof(Bits); i++) any |= static_cast<Bits>(is_found(i));
  if (any == 0) return std::nullopt;
  size_t first = 0;
  while (!is_found(first)) first++;
  return first;
}

// By squares of a fixed size, which the compiler keeps in registers.
template <typename Bits>
void transpose_as(std::span<const std::byte> values, size_t columns, std::span<std::byte> to,
                  size_t row_stride) {
  constexpr size_t kSide = 16 / sizeof(Bits);
  const size_t rows = values.size() / sizeof(Bits) / columns;
  const auto move = [&](size_t top, size_t left, size_t height, size_t width) {
    for (size_t column = left; column < left + width; column++) {
      std::array<Bits, kSide> line{};
      for (size_t i = 0; i < height; i++)
        line[i] = load<Bits>(values, (top + i) * columns + column);
      std::memcpy(&to[(column * row_stride + top) * sizeof(Bits)], line.data(),
                  height * sizeof(Bits));
    }
  };
  for (size_t left = 0; left < columns; left += kSide) {
    for (size_t top = 0; top < rows; top += kSide) {
      if (top + kSide <= rows && left + kSide <= columns) {
        move(top, left, kSide, kSide);
      } else {
        move(top, left, std::min(kSide, rows - top), std::min(kSide, columns - left));
      }
    }
  }
}

// A look-up is several times quicker than the compiler's software conversion.
const std::vector<float>& f16_values() {
  static const std::vector<float> table = [] {
    std::vector<float> values(1 << 16);
    for (size_t bits = 0; bits < values.size(); bits++) values[bits] = harness::widen(bits, HQ_F16);
    return values;
  }();
  return table;
}

}  // namespace

std::optional<size_t> find_non_finite(std::span<const std::byte> values, hq_dtype dtype) {
  if (dtype == HQ_F32) return find_from<uint32_t>(values, 0x7F800000);
  return find_from<uint16_t>(values, dtype == HQ_F16 ? 0x7C00 : 0x7F80);
}

std::optional<size_t> find_nan(std::span<const std::byte> values, hq_dtype dtype) {
  if (dtype == HQ_F32) return find_from<uint32_t>(values, 0x7F800001);
  return find_from<uint16_t>(values, dtype == HQ_F16 ? 0x7C01 : 0x7F81);
}

bool are_all_zero(std::span<const std::byte> values, hq_dtype dtype) {
  return !(dtype == HQ_F32 ? find_from<uint32_t>(values, 1) : find_from<uint16_t>(values, 1));
}

void transpose(std::span<const std::byte> values, size_t columns, size_t element_bytes,
               std::span<std::byte> to, size_t row_stride) {
  (element_bytes == 2 ? transpose_as<uint16_t> : transpose_as<uint32_t>)(values, columns, to,
                                                                         row_stride);
}

std::span<const float> widen(std::span<const std::byte> values, hq_dtype dtype, Scratch& scratch) {
  if (dtype == HQ_F32) {
    return {reinterpret_cast<const float*>(values.data()), values.size() / sizeof(float)};
  }
  const std::span wide = scratch.take<float>(values.size() / sizeof(uint16_t));
  if (dtype == HQ_F16) {
    const std::vector<float>& table = f16_values();
    for (size_t i = 0; i < wide.size(); i++) wide[i] = table[load<uint16_t>(values, i)];
  } else {
    for (size_t i = 0; i < wide.size(); i++) {
      wide[i] = harness::widen(load<uint16_t>(values, i), HQ_BF16);
    }
  }
  return wide;
}

Difference Difference::between(std::span<const float> originals, std::span<const float> values) {
  Difference total;
  for (size_t i = 0; i < values.size(); i++) {
    const double original = originals[i];
    const double difference = std::abs(values[i] - original);
    if (std::isfinite(difference)) {
      total.squared_differences += difference * difference;
      total.squared_originals += original * original;
      total.largest = std::max(total.largest, difference);
    } else if (values[i] != original && !(std::isnan(values[i]) && std::isnan(original))) {
      total.incomparable = true;
    }
  }
  return total;
}

Difference& Difference::operator+=(const Difference& other) {
  squared_differences += other.squared_differences;
  squared_originals += other.squared_originals;
  largest = std::max(largest, other.largest);
  incomparable |= other.incomparable;
  return *this;
}

double Difference::relative_rms() const {
  return squared_differences == 0 ? 0 : std::sqrt(squared_differences / squared_originals);
}

}  // namespace cli
