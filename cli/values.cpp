#include "cli/values.h"

#include <cmath>
#include <cstdint>
#include <cstring>
#include <vector>

#include "harness/floats.h"

namespace cli {
namespace {

template <typename T>
T load(std::span<const std::byte> bytes, size_t index) {
  T value;
  std::memcpy(&value, bytes.data() + index * sizeof(T), sizeof(T));
  return value;
}

template <typename Bits>
std::optional<size_t> find_full_exponent(std::span<const std::byte> values, Bits exponent) {
  const auto is_full = [&](size_t i) { return (load<Bits>(values, i) & exponent) == exponent; };
  // With no early exit this loop vectorizes, and it is the only one that good weights meet.
  Bits any = 0;
  for (size_t i = 0; i < values.size() / sizeof(Bits); i++) any |= static_cast<Bits>(is_full(i));
  if (any == 0) return std::nullopt;
  size_t first = 0;
  while (!is_full(first)) first++;
  return first;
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
  if (dtype == HQ_F32) return find_full_exponent<uint32_t>(values, 0x7F800000);
  return find_full_exponent<uint16_t>(values, dtype == HQ_F16 ? 0x7C00 : 0x7F80);
}

void RelativeError::add(std::span<const std::byte> originals, hq_dtype dtype,
                        std::span<const std::byte> f32s) {
  const std::vector<float>& f16 = f16_values();
  const auto original_at = [&](size_t i) {
    if (dtype == HQ_F32) return load<float>(originals, i);
    const auto bits = load<uint16_t>(originals, i);
    return dtype == HQ_F16 ? f16[bits] : harness::widen(bits, HQ_BF16);
  };
  double differences = 0;
  double magnitudes = 0;
  for (size_t i = 0; i < f32s.size() / sizeof(float); i++) {
    const double original = original_at(i);
    const double difference = load<float>(f32s, i) - original;
    differences += difference * difference;
    magnitudes += original * original;
  }
  squared_differences_ += differences;
  squared_originals_ += magnitudes;
}

double RelativeError::rms() const {
  return squared_differences_ == 0 ? 0 : std::sqrt(squared_differences_ / squared_originals_);
}

}  // namespace cli
