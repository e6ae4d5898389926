#include "bench/harness/patterns.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <stdexcept>

#include "bench/harness/floats.h"
#include "runtime/src/formats.h"

namespace harness {
namespace {

// Output number `index` of the SplitMix64 generator.
uint64_t random_bits(uint64_t index) {
  uint64_t bits = (index + 1) * 0x9E3779B97F4A7C15;
  bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB;
  return bits ^ (bits >> 31);
}

// Draw 0 to 3 of 13 bits each. The 12 bits above them are free for other uses.
int32_t draw(uint64_t bits, int which) {
  return static_cast<int32_t>((bits >> (13 * which)) & 0x1FFF);
}

float value_from(uint64_t bits) {
  const int32_t bell = draw(bits, 0) + draw(bits, 1) - draw(bits, 2) - draw(bits, 3);
  const bool outlier = (bits >> 52) == 0;
  return static_cast<float>(bell) * (outlier ? 0x1p-8F : 0x1p-12F);
}

float addend_from(uint64_t bits) { return value_from(random_bits(bits)) / 8; }

float tiny_value_from(uint64_t bits) { return value_from(bits) * 0x1p-100F; }

float probability_from(uint64_t bits) {
  return std::ldexp(std::abs(value_from(bits)), -6 - draw(random_bits(bits), 0) % 128);
}

uint8_t code_from(uint64_t bits) {
  const int32_t magnitude =
      std::max({draw(bits, 0) % 127, draw(bits, 1) % 127, draw(bits, 2) % 127});
  return static_cast<uint8_t>(magnitude | ((draw(bits, 3) & 1) << 7));
}

uint8_t pair_from(uint64_t bits) { return static_cast<uint8_t>(draw(bits, 0)); }

float scale_from(uint64_t bits) { return static_cast<float>(0x800000 + (bits >> 41)) * 0x1p-31F; }

uint8_t e8m0_scale_from(uint64_t bits) { return static_cast<uint8_t>(117 + draw(bits, 0) % 8); }

uint8_t e4m3_scale_from(uint64_t bits) { return static_cast<uint8_t>(0x60 + draw(bits, 0) % 31); }

int32_t zero_point_from(uint64_t bits) { return draw(bits, 0) % 16 - 8; }

template <typename Make>
std::vector<std::byte> one_period(Make make) {
  constexpr size_t kElementBytes = sizeof(make(0));
  std::vector<std::byte> bytes(kPatternPeriod * kElementBytes);
  for (size_t i = 0; i < kPatternPeriod; i++) {
    const auto element = make(random_bits(i));
    std::memcpy(&bytes[i * kElementBytes], &element, kElementBytes);
  }
  return bytes;
}

std::vector<std::byte> one_period_of_floats(float (*make)(uint64_t), hq_dtype dtype) {
  if (dtype == HQ_F32) return one_period(make);
  if (dtype != HQ_F16 && dtype != HQ_BF16) {
    throw std::invalid_argument("the built-in pattern does not come in this dtype");
  }
  return one_period([=](uint64_t bits) { return narrow(make(bits), dtype); });
}

}  // namespace

std::vector<std::byte> make_pattern(Pattern pattern, hq_dtype dtype) {
  switch (pattern) {
    case Pattern::kValues:
      return one_period_of_floats(value_from, dtype);
    case Pattern::kAddends:
      return one_period_of_floats(addend_from, dtype);
    case Pattern::kTinyValues:
      return one_period_of_floats(tiny_value_from, dtype);
    case Pattern::kProbabilities:
      return one_period_of_floats(probability_from, dtype);
    case Pattern::kCodes:
      return one_period(hq::info(dtype).numbers_per_element() == 1 ? code_from : pair_from);
    case Pattern::kScales:
      if (dtype == HQ_E8M0) return one_period(e8m0_scale_from);
      if (dtype == HQ_E4M3) return one_period(e4m3_scale_from);
      return one_period_of_floats(scale_from, dtype);
    case Pattern::kZeroPoints:
      return one_period(zero_point_from);
    case Pattern::kGivenScale:
      return one_period([](uint64_t) { return 64.0F / 448; });
    case Pattern::kGlobalScale:
      return one_period([](uint64_t) { return 2688.0F / 64; });
    case Pattern::kCounts:
      break;
  }
  throw std::invalid_argument("there is no such pattern");
}

}  // namespace harness
