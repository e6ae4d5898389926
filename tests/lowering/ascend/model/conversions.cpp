#include <algorithm>
#include <cstdlib>
#include <type_traits>

#include "core.h"

namespace pto::model {
namespace {

// An f16 on its way between a byte and a wider integer.
struct Half {
  uint16_t bits;

  explicit Half(int32_t whole) {
    const uint32_t size = std::bit_cast<uint32_t>(static_cast<float>(std::abs(whole))) >> 13;
    bits = (whole < 0 ? 0x8000 : 0) | (whole == 0 ? 0 : size - (112 << 10));
  }

  explicit operator int32_t() const {
    const auto size =
        static_cast<int32_t>(std::bit_cast<float>(((bits & 0x7FFF) + (112 << 10)) << 13));
    return (bits & 0x8000) != 0 ? -size : size;
  }
};

template <typename Function>
void with_type(Type type, Function function) {
  switch (type) {
    case Type::kF32:
      return function(0.F);
    case Type::kF16:
      return function(Half(0));
    case Type::kI32:
      return function(int32_t{});
    case Type::kI16:
      return function(int16_t{});
    case Type::kU8:
      return function(uint8_t{});
    case Type::kI8:
      return function(int8_t{});
    default:
      fail("no such conversion");
  }
}

void convert_whole_numbers(const View& result, const View& source) {
  with_type(source.type, [&]<typename From>(From /*type*/) {
    with_type(result.type, [&]<typename To>(To /*type*/) {
      const From* from = in<From>(source);
      To* __restrict to = out<To>(result);
      constexpr bool kMayRound = std::is_same_v<From, int32_t> && std::is_same_v<To, float>;
      int32_t lost = 0;
      for (int n = 0, count = source.columns; n < count; n++) {
        // NOLINTNEXTLINE(bugprone-signed-char-misuse): an int8_t is a number here.
        const auto whole = static_cast<int32_t>(from[n]);
        to[n] = static_cast<To>(whole);
        if constexpr (!kMayRound) lost |= static_cast<int32_t>(to[n]) ^ whole;
        if constexpr (std::is_same_v<From, float>) lost |= static_cast<float>(whole) != from[n];
      }
      require(lost == 0, "a conversion would round or saturate");
    });
  });
}

template <typename To, typename From, typename Function>
void convert_by(const View& result, const View& source, Function function) {
  const From* from = in<From>(source);
  std::transform(from, from + source.columns, out<To>(result), function);
}

float from_f16(uint16_t bits) {
  const float size = std::bit_cast<float>((bits & 0x7FFF) << 13) * 0x1p112F;
  const float finite = size < 0x1p16F ? size : size == 0x1p16F ? INFINITY : NAN;
  return as_result((bits & 0x8000) != 0 ? -finite : finite);
}

uint16_t to_f16(float value) {
  return std::isnan(value) ? 0x7FFF : std::bit_cast<uint16_t>(static_cast<_Float16>(value));
}

float from_bf16(uint16_t bits) { return as_result(std::bit_cast<float>(uint32_t{bits} << 16)); }

uint16_t to_bf16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  return std::isnan(value) ? 0x7FFF : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

// Nothing is documented for NaN, so it becomes a plausible number.
int16_t to_int16(float value) {
  return static_cast<int16_t>(
      std::nearbyint(std::isnan(value) ? 77.F : std::clamp(value, -32768.F, 32767.F)));
}

}  // namespace

void convert(const View& result, const View& source, bool saturates) {
  using enum Type;
  start_lanes(result, source);
  const auto is = [&](Type from, Type to) { return source.type == from && result.type == to; };
  if (saturates) {
    if (is(kF32, kI16)) return convert_by<int16_t, float>(result, source, to_int16);
    require(!is(kF32, kF16) && !is(kF16, kF32), "a conversion would saturate an infinity");
    return convert_whole_numbers(result, source);
  }
  if (is(kF16, kF32)) return convert_by<float, uint16_t>(result, source, from_f16);
  if (is(kF32, kF16)) return convert_by<uint16_t, float>(result, source, to_f16);
  if (is(kBf16, kF32)) return convert_by<float, uint16_t>(result, source, from_bf16);
  if (is(kF32, kBf16)) return convert_by<uint16_t, float>(result, source, to_bf16);
  require(is(kI32, kI16), "only this conversion of integers drops bits in one step");
  convert_by<uint16_t, uint32_t>(result, source,
                                 [](uint32_t word) { return static_cast<uint16_t>(word); });
}

}  // namespace pto::model
