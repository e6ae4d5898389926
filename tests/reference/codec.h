// Conversions between float and every other number format. A small float is just the list of its
// values: decoding reads the list, and encoding picks the nearer of two neighbours in it. The
// codec of a pair dtype takes one code at a time.
#pragma once

#include <halquant/halquant.h>

#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace reference {

class Codec {
 public:
  static const Codec& of(hq_dtype dtype);

  float decode(uint32_t code) const {
    if (dtype_ == HQ_INT32) return static_cast<float>(static_cast<int32_t>(code));
    return dtype_ == HQ_F32 ? std::bit_cast<float>(code) : values_[code];
  }

  // The code formats saturate; f16 and bf16 overflow to infinity. int32 needs a value in range,
  // and e8m0 is only decoded. Where there is no NaN, it becomes +0.
  uint32_t encode(float value) const;

  // The same for a run of neighbouring elements, which is several times quicker.
  void decode(const std::byte* codes, std::span<float> values) const;
  void encode(std::span<const float> values, std::byte* codes) const;

  // The largest finite value.
  float largest() const { return largest_; }

  // The positive values that lie halfway between two neighbours, ascending. Not for 32 bits.
  std::vector<float> ties() const;

 private:
  // From one value of the format up to the next.
  struct Interval {
    float middle;
    uint16_t codes[3];  // below the middle, at it, and above it
  };

  // No format has more than 10 of float's 23 fraction bits, so the rest cannot change the interval.
  static constexpr int kIgnoredBits = 13;

  explicit Codec(hq_dtype dtype);
  void list_intervals();

  uint32_t nearest_code(float value) const;

  hq_dtype dtype_;
  uint32_t sign_bit_ = 0;
  uint32_t nan_code_ = 0;
  float largest_ = 0;
  std::vector<float> values_;          // by code
  std::vector<Interval> intervals_;    // ascending; the last one has no end
  std::vector<uint16_t> interval_of_;  // by a magnitude's leading bits
};

}  // namespace reference
