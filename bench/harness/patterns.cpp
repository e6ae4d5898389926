#include "bench/harness/patterns.h"

#include <algorithm>
#include <cstring>
#include <stdexcept>

#include "bench/harness/floats.h"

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

uint8_t code_from(uint64_t bits) {
  const int32_t magnitude =
      std::max({draw(bits, 0) % 127, draw(bits, 1) % 127, draw(bits, 2) % 127});
  return static_cast<uint8_t>(magnitude | ((draw(bits, 3) & 1) << 7));
}

float scale_from(uint64_t bits) { return static_cast<float>(0x800000 + (bits >> 41)) * 0x1p-31F; }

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

}  // namespace

std::vector<std::byte> make_pattern(Pattern pattern, hq_dtype dtype) {
  if (pattern == Pattern::kCodes && hq_dtype_bits(dtype) == 8) return one_period(code_from);
  if (pattern == Pattern::kScales && dtype == HQ_F32) return one_period(scale_from);
  if (pattern == Pattern::kZeroPoints && dtype == HQ_INT32) return one_period(zero_point_from);
  if (pattern == Pattern::kValues && dtype == HQ_F32) return one_period(value_from);
  if (pattern == Pattern::kValues && (dtype == HQ_F16 || dtype == HQ_BF16)) {
    return one_period([dtype](uint64_t bits) { return narrow(value_from(bits), dtype); });
  }
  throw std::invalid_argument("the built-in pattern does not come in this dtype");
}

}  // namespace harness
