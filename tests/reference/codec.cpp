#include "tests/reference/codec.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <map>
#include <stdexcept>

#include "tests/reference/array.h"

namespace reference {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

float with_fraction(int exponent, int code, int fraction_bits) {
  const int steps = 1 << fraction_bits;
  return std::ldexp(1 + static_cast<float>(code % steps) / static_cast<float>(steps), exponent);
}

// Reads the largest exponent as an ordinary one.
float finite_magnitude(int code, int exponent_bits, int fraction_bits) {
  const int bias = (1 << (exponent_bits - 1)) - 1;
  const int exponent = code >> fraction_bits;
  if (exponent == 0) return std::ldexp(static_cast<float>(code), 1 - bias - fraction_bits);
  return with_fraction(exponent - bias, code, fraction_bits);
}

float ieee_magnitude(int code, int exponent_bits, int fraction_bits) {
  const int infinity = ((1 << exponent_bits) - 1) << fraction_bits;
  if (code >= infinity) return code == infinity ? kInfinity : kNan;
  return finite_magnitude(code, exponent_bits, fraction_bits);
}

float hif8_magnitude(int code) {
  // After the prefix come the exponent's sign, its other bits, and the fraction.
  const auto tapered = [code](int exponent_bits, int fraction_bits) {
    const int least = 1 << exponent_bits;
    const int exponent = least + (code >> fraction_bits) % least;
    const bool negative = (code >> (fraction_bits + exponent_bits)) % 2 == 1;
    return with_fraction(negative ? -exponent : exponent, code, fraction_bits);
  };
  if (code == 0) return 0;
  if (code == 0x6F) return kInfinity;
  if (code >> 3 == 0b0000) return std::ldexp(1.0F, code - 23);
  if (code >> 3 == 0b0001) return with_fraction(0, code, 3);
  if (code >> 4 == 0b001) return tapered(0, 3);
  if (code >> 5 == 0b01) return tapered(1, 3);
  if (code >> 5 == 0b10) return tapered(2, 2);
  return tapered(3, 1);
}

float magnitude_of(hq_dtype dtype, int code) {
  if (dtype == HQ_F16) return ieee_magnitude(code, 5, 10);
  if (dtype == HQ_BF16) return ieee_magnitude(code, 8, 7);
  if (dtype == HQ_E5M2) return ieee_magnitude(code, 5, 2);
  if (dtype == HQ_E4M3) return code == 0x7F ? kNan : finite_magnitude(code, 4, 3);
  if (dtype == HQ_E2M1X2) return finite_magnitude(code, 2, 1);
  return hif8_magnitude(code);
}

float value_of(hq_dtype dtype, int code, int sign_bit) {
  if (dtype == HQ_INT8) return static_cast<float>(code < 128 ? code : code - 256);
  if (dtype == HQ_INT4X2) return static_cast<float>(code - 8);
  if (dtype == HQ_E8M0) return code == 255 ? kNan : std::ldexp(1.0F, code - 127);
  if (dtype == HQ_HIF8 && code == 0x80) return kNan;
  const float magnitude = magnitude_of(dtype, code % sign_bit);
  return code < sign_bit ? magnitude : -magnitude;
}

uint32_t nan_code_of(hq_dtype dtype) {
  if (dtype == HQ_INT8 || dtype == HQ_E2M1X2) return 0;
  if (dtype == HQ_INT4X2) return 8;
  if (dtype == HQ_HIF8) return 0x80;
  return element_bytes(dtype) == 1 ? 0x7F : 0x7FFF;
}

}  // namespace

const Codec& Codec::of(hq_dtype dtype) {
  static const Codec codecs[] = {Codec(HQ_F32),  Codec(HQ_F16),    Codec(HQ_BF16),  Codec(HQ_E4M3),
                                 Codec(HQ_E5M2), Codec(HQ_HIF8),   Codec(HQ_INT8),  Codec(HQ_INT32),
                                 Codec(HQ_E8M0), Codec(HQ_E2M1X2), Codec(HQ_INT4X2)};
  for (const Codec& codec : codecs) {
    if (codec.dtype_ == dtype) return codec;
  }
  throw std::logic_error("no codec for this dtype");
}

Codec::Codec(hq_dtype dtype) : dtype_(dtype) {
  if (element_bytes(dtype) == 4) {
    largest_ = dtype == HQ_F32 ? std::numeric_limits<float>::max() : 0x1.FFFFFEp30F;
    return;
  }
  const int codes = 1 << (8 * element_bytes(dtype) / numbers_per_element(dtype));
  sign_bit_ = codes / 2;
  nan_code_ = nan_code_of(dtype);
  for (int code = 0; code < codes; code++) {
    values_.push_back(value_of(dtype, code, codes / 2));
    if (std::isfinite(values_.back())) largest_ = std::max(largest_, values_.back());
  }
  if (dtype != HQ_E8M0 && dtype != HQ_INT4X2) list_intervals();
}

void Codec::list_intervals() {
  std::map<double, uint16_t> code_of;
  for (uint32_t code = 0; code < sign_bit_; code++) {
    if (std::isfinite(values_[code])) code_of[values_[code]] = code;
  }
  // IEEE 754 rounds to infinity as if it were the next power of two.
  if (dtype_ == HQ_F16) code_of[0x1p16] = 0x7C00;
  if (dtype_ == HQ_BF16) code_of[0x1p128] = 0x7F80;

  std::vector<double> starts;
  for (auto low = code_of.begin(); low != code_of.end(); ++low) {
    const auto high = std::next(low) == code_of.end() ? low : std::next(low);
    const bool tie_goes_up = dtype_ == HQ_HIF8 || low->second % 2 == 1;
    starts.push_back(low->first);
    intervals_.push_back({static_cast<float>((low->first + high->first) / 2),
                          {low->second, tie_goes_up ? high->second : low->second, high->second}});
  }

  uint16_t interval = 0;
  for (uint32_t bits = 0; bits <= std::bit_cast<uint32_t>(kInfinity); bits += 1 << kIgnoredBits) {
    const auto magnitude = std::bit_cast<float>(bits);
    while (interval + 1U < starts.size() && starts[interval + 1] <= magnitude) interval++;
    interval_of_.push_back(interval);
  }
}

inline uint32_t Codec::nearest_code(float value) const {
  if (std::isnan(value)) return nan_code_;
  if (dtype_ == HQ_INT8) {
    return static_cast<uint8_t>(static_cast<int>(std::rint(std::clamp(value, -128.0F, 127.0F))));
  }
  if (dtype_ == HQ_INT4X2) return static_cast<int>(std::clamp(std::rint(value), -8.0F, 7.0F)) + 8;
  const float magnitude = std::fabs(value);
  const Interval& in = intervals_[interval_of_[std::bit_cast<uint32_t>(magnitude) >> kIgnoredBits]];
  const uint32_t code = in.codes[int{magnitude >= in.middle} + int{magnitude > in.middle}];
  if (dtype_ == HQ_HIF8 && code == 0) return 0;
  return code | (sign_bit_ * uint32_t{std::signbit(value)});
}

uint32_t Codec::encode(float value) const {
  if (dtype_ == HQ_INT32) return static_cast<uint32_t>(std::llrint(value));
  return dtype_ == HQ_F32 ? std::bit_cast<uint32_t>(value) : nearest_code(value);
}

void Codec::encode(std::span<const float> values, std::byte* codes) const {
  const auto encode_as = [&]<typename Code>(Code) {
    for (size_t i = 0; i < values.size(); i++) {
      const auto code =
          static_cast<Code>(sizeof(Code) == 4 ? encode(values[i]) : nearest_code(values[i]));
      std::memcpy(codes + i * sizeof(Code), &code, sizeof(Code));
    }
  };
  if (element_bytes(dtype_) == 1) encode_as(uint8_t{});
  if (element_bytes(dtype_) == 2) encode_as(uint16_t{});
  if (dtype_ == HQ_INT32) encode_as(uint32_t{});
  if (dtype_ == HQ_F32) std::ranges::copy(std::as_bytes(values), codes);
}

void Codec::decode(const std::byte* codes, std::span<float> values) const {
  const auto decode_as = [&](int64_t width) {
    for (size_t i = 0; i < values.size(); i++)
      values[i] = decode(load_bits(codes + i * width, width));
  };
  if (element_bytes(dtype_) == 1) decode_as(1);
  if (element_bytes(dtype_) == 2) decode_as(2);
  if (element_bytes(dtype_) == 4) decode_as(4);
}

std::vector<float> Codec::ties() const {
  if (dtype_ == HQ_INT4X2) return {0.5F, 1.5F, 2.5F, 3.5F, 4.5F, 5.5F, 6.5F, 7.5F};
  std::vector<float> result;
  for (const Interval& interval : std::span(intervals_).first(intervals_.size() - 1)) {
    result.push_back(interval.middle);
  }
  return result;
}

}  // namespace reference
