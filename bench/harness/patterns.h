// The contents of the built-in tensors. They come from integer arithmetic, so that
// tests/goldens/workloads.py reproduces them exactly.
#pragma once

#include <halquant/halquant.h>

#include <cstddef>
#include <cstdint>
#include <vector>

namespace harness {

enum class Pattern {
  kValues,  // f32, f16 or bf16: close to a standard normal, with rare outliers 16 times as large
  // Other such values, an eighth as large. However often they are added to a residual, its
  // precision gives out before its range, even in f16.
  kAddends,
  kTinyValues,     // kValues times 2^-100
  kProbabilities,  // their magnitudes times 2^-6 to 2^-133, as a peaked softmax gives
  kCodes,       // every finite e4m3 code, the large ones most often; or every pair of 4-bit codes
  kScales,      // from 2^-8 to 2^-7; powers of two from 2^-10 to 2^-3; or e4m3 from 32 to 448
  kZeroPoints,  // int32, from -8 to 7
  // One f32 each, as a calibration would find them for kValues, which stay below 64.
  kGivenScale,
  kGlobalScale,
  kCounts,  // int32, all equal. They depend on the shape, so the Input has the number.
};

// A tensor repeats its pattern, which makes it quick to fill. The period is a prime, so the
// repeats never line up with rows or blocks.
inline constexpr int64_t kPatternPeriod = 262139;

// One period, in memory order.
std::vector<std::byte> make_pattern(Pattern pattern, hq_dtype dtype);

}  // namespace harness
