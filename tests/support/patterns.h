// Seeded test data: the same arguments always give the same elements.
#pragma once

#include <halquant/halquant.h>

#include <cstdint>
#include <functional>
#include <set>

#include "tests/support/case.h"

namespace support {

inline constexpr hq_dtype kFloatTypes[] = {HQ_F32, HQ_F16, HQ_BF16};
inline constexpr hq_dtype kFormats[] = {HQ_E4M3, HQ_E5M2, HQ_HIF8, HQ_INT8};

inline std::set<hq_dtype> f32_and(hq_dtype dtype) { return {HQ_F32, dtype}; }

// SplitMix64. The standard library's distributions differ between implementations.
class Random {
 public:
  explicit Random(uint64_t seed) : state_(seed) { state_ = bits(); }

  uint64_t bits() {
    uint64_t z = state_ += 0x9E3779B97F4A7C15;
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9;
    z = (z ^ (z >> 27)) * 0x94D049BB133111EB;
    return z ^ (z >> 31);
  }

  // From 0 to limit - 1, for a limit of at most 2^32.
  int64_t below(int64_t limit) { return static_cast<int64_t>((bits() >> 32) * limit >> 32); }

  // From -1 to 1.
  float uniform() { return static_cast<float>(static_cast<int32_t>(bits())) * 0x1p-31F; }

  float normal();

 private:
  uint64_t state_;
};

// Picks from a pool of draws, which makes hundreds of millions of elements quick. The first
// elements are the same for every shape.
using Draw = std::function<float(Random&)>;
Array sampled(hq_dtype dtype, const Shape& shape, uint64_t seed, const Draw& draw);

// Standard normal.
Array normal(hq_dtype dtype, const Shape& shape, uint64_t seed = 0);

// A normal square matrix, in which each row and each column has `diagonal` in another place.
Array normal_with_diagonal(hq_dtype dtype, int64_t size, float diagonal);

// Every bit pattern is as likely as any other.
Array random_bits(hq_dtype dtype, const Shape& shape, uint64_t seed = 0);

// Each block has its own character, in a cycle of kBlockCharacters: ordinary at some magnitude,
// with one peak, zero, subnormal, tiny, huge, or with one NaN or infinity.
inline constexpr int64_t kBlockCharacters = 13;
Array mixed_blocks(hq_dtype dtype, const Shape& shape, hq_block block, uint64_t seed = 0);

// Every bit pattern of an 8-bit or 16-bit dtype, in order.
Array every_value(hq_dtype dtype);

// Every finite value of a 16-bit dtype from +0 up. For f32: a few fractions with each exponent, on
// and beside those where a scale rule steps.
Array every_maximum(hq_dtype dtype);

// In f32 and with both signs: each tie of `dtype`, and the floats on either side of it.
Array around_ties(hq_dtype dtype);

// Rows of 128 that start with their amax, followed by the values that scaling takes closest to the
// format's ties: where a reciprocal or a fused operation would show. The 16-bit types get every
// amax that there is.
Array rows_near_ties(hq_dtype dtype, const hq_quantize_options& options);

}  // namespace support
