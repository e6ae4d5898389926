// Quantizes one part of a matrix at a time, between host buffers, on the CPU or a GPU.
#pragma once

#include <halquant/halquant.hpp>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "harness/memory.h"

namespace cli {

inline constexpr uint64_t kBlockSide = 128;

constexpr uint64_t blocks_along(uint64_t size) { return (size + kBlockSide - 1) / kBlockSide; }

class BandQuantizer {
 public:
  // The size of a band, whose edge blocks count as whole. It bounds the program's memory.
  static constexpr uint64_t kMaxBlocks = 256;

  // Valid until the next call.
  struct Result {
    std::span<const std::byte> codes;
    std::span<const std::byte> scales;
    std::span<const std::byte> restored;  // f32: what a loader makes of the two
  };

  explicit BandQuantizer(hq_device device);

  // Where the caller puts the band, row-major.
  std::span<std::byte> input() const { return {values_.host.data(), values_.host.size()}; }

  Result quantize(hq_dtype dtype, uint64_t rows, uint64_t columns);

 private:
  // Host memory, with a twin on the GPU if the work runs there.
  struct Buffer {
    Buffer(hq_device device, size_t bytes);
    void* where_kernels_run() const { return twin ? twin->data() : host.data(); }
    std::span<const std::byte> fetch(const halquant::Tensor& tensor) const;

    harness::Memory host;
    std::optional<harness::Memory> twin;
  };

  halquant::Context context_;
  Buffer values_;
  Buffer codes_;
  Buffer scales_;
  Buffer restored_;
};

}  // namespace cli
