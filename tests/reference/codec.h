// Conversions between float and every other number format. A small float is just the list of its
// values: decoding reads the list, and encoding picks the nearer of two neighbours in it.
#pragma once

#include <halquant/halquant.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <vector>

namespace reference {

class Codec {
 public:
  // Any dtype but HQ_INT32.
  static const Codec& of(hq_dtype dtype);

  float decode(uint32_t code) const {
    return dtype_ == HQ_F32 ? std::bit_cast<float>(code) : values_[code];
  }

  // The code formats saturate; f16 and bf16 overflow to infinity.
  uint32_t encode(float value) const {
    if (dtype_ == HQ_F32) return std::bit_cast<uint32_t>(value);
    if (std::isnan(value)) return nan_code_;
    if (dtype_ == HQ_INT8) {
      return static_cast<uint8_t>(static_cast<int>(std::clamp(std::rint(value), -128.0F, 127.0F)));
    }
    const uint32_t code = nearest_code(std::fabs(value));
    if (dtype_ == HQ_HIF8 && code == 0) return 0;
    return code | (sign_bit_ * static_cast<uint32_t>(std::signbit(value)));
  }

  // The largest finite value.
  float largest() const { return largest_; }

  // The positive values that lie halfway between two neighbours, ascending. Not for f32.
  std::vector<float> ties() const;

 private:
  // From one value of the format up to the next.
  struct Interval {
    double middle;
    uint32_t low_code;
    uint32_t tie_code;
    uint32_t high_code;
  };

  // No format has more than 10 of float's 23 fraction bits, so the rest cannot change the interval.
  static constexpr int kIgnoredBits = 13;

  explicit Codec(hq_dtype dtype);
  void list_intervals();

  uint32_t nearest_code(float magnitude) const {
    const Interval& in =
        intervals_[interval_of_[std::bit_cast<uint32_t>(magnitude) >> kIgnoredBits]];
    if (magnitude == in.middle) return in.tie_code;
    const uint32_t codes[] = {in.low_code, in.high_code};
    return codes[magnitude > in.middle ? 1 : 0];
  }

  hq_dtype dtype_;
  uint32_t sign_bit_ = 0;
  uint32_t nan_code_ = 0;
  float largest_ = 0;
  std::vector<float> values_;          // by code
  std::vector<Interval> intervals_;    // ascending; the last one has no end
  std::vector<uint16_t> interval_of_;  // by a magnitude's leading bits
};

}  // namespace reference
