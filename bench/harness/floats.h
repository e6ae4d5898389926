// Conversions between float and the 16-bit float types, on the host.
#pragma once

#include <halquant/halquant.h>

#include <bit>
#include <cstdint>

namespace harness {

#if defined(__aarch64__)
using Half = __fp16;
#else
using Half = _Float16;
#endif

// `dtype` is HQ_F16 or HQ_BF16.
inline float widen(uint16_t bits, hq_dtype dtype) {
  if (dtype == HQ_F16) return static_cast<float>(std::bit_cast<Half>(bits));
  return std::bit_cast<float>(uint32_t{bits} << 16);
}

// Rounds a finite value to the nearest HQ_F16 or HQ_BF16, ties to even.
inline uint16_t narrow(float value, hq_dtype dtype) {
  if (dtype == HQ_F16) return std::bit_cast<uint16_t>(static_cast<Half>(value));
  const auto bits = std::bit_cast<uint32_t>(value);
  return static_cast<uint16_t>((bits + 0x7FFF + ((bits >> 16) & 1)) >> 16);
}

}  // namespace harness
