// Passes over f32, f16 or bf16 values on the host.
#pragma once

#include <halquant/halquant.h>

#include <cstddef>
#include <optional>
#include <span>

namespace cli {

// The index of the first NaN or infinity.
std::optional<size_t> find_non_finite(std::span<const std::byte> values, hq_dtype dtype);

// How far restored values are from the originals, over any number of parts.
class RelativeError {
 public:
  void add(std::span<const std::byte> originals, hq_dtype dtype, std::span<const std::byte> f32s);

  // The RMS of the differences over the RMS of the originals; 0 if there is no difference.
  double rms() const;

 private:
  double squared_differences_ = 0;
  double squared_originals_ = 0;
};

}  // namespace cli
