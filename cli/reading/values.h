// Passes over f32, f16 or bf16 values on the host.
#pragma once

#include <halquant/halquant.h>

#include <cstddef>
#include <optional>
#include <span>

#include "cli/conversion/bands.h"

namespace cli {

// The index of the first NaN or infinity.
std::optional<size_t> find_non_finite(std::span<const std::byte> values, hq_dtype dtype);

// The index of the first NaN.
std::optional<size_t> find_nan(std::span<const std::byte> values, hq_dtype dtype);

bool are_all_zero(std::span<const std::byte> values, hq_dtype dtype);

// Writes the columns of `values`, whose elements have 2 or 4 bytes, as rows of `to` that are
// `row_stride` elements apart.
void transpose(std::span<const std::byte> values, size_t columns, size_t element_bytes,
               std::span<std::byte> to, size_t row_stride);

// The result lies in `scratch`, or for f32 in `values`.
std::span<const float> widen(std::span<const std::byte> values, hq_dtype dtype, Scratch& scratch);

// How far values are from their originals.
struct Difference {
  double squared_differences = 0;
  double squared_originals = 0;
  double largest = 0;
  bool incomparable = false;  // such as a NaN or an infinity that only one side has

  static Difference between(std::span<const float> originals, std::span<const float> values);
  Difference& operator+=(const Difference& other);

  // The RMS of the differences over the RMS of the originals; 0 if there is no difference.
  double relative_rms() const;
};

}  // namespace cli
