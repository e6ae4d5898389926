// Quantizes one part of a matrix at a time, between host buffers, on one thread or on a GPU.
#pragma once

#include <halquant/halquant.hpp>

#include <cstddef>
#include <optional>
#include <span>

#include "bench/harness/memory.h"
#include "cli/conversion/bands.h"

namespace cli {

// What it returns is valid until the next call of the same function.
class BandQuantizer {
 public:
  struct Result {
    std::span<const std::byte> codes;
    std::span<const std::byte> scales;
    hq_dtype scale_dtype;
  };

  explicit BandQuantizer(hq_device device);

  // `global_scale` counts only for a format that has one.
  Result quantize(std::span<const std::byte> values, hq_dtype dtype, const Band& band,
                  const halquant::QuantizeOptions& options, float global_scale);

  // The one that these values alone would have. Always worked out on the CPU.
  float global_scale_of(std::span<const std::byte> values, hq_dtype dtype, const Band& band);

  // What a loader makes of the latest result.
  std::span<const float> restore();

 private:
  // Host memory, with a twin on the GPU if the work runs there.
  class Buffer {
   public:
    halquant::Tensor place(const halquant::Tensor& tensor);  // where the kernels run
    halquant::Tensor send(const halquant::Tensor& on_host, hq_device device);
    std::span<const std::byte> fetch(const halquant::Tensor& placed);

   private:
    Scratch host_;
    std::optional<harness::Memory> twin_;
  };

  halquant::Context context_;
  halquant::QuantizeOptions options_;
  halquant::Quantized latest_;
  float global_scale_on_host_ = 1;
  halquant::Tensor placed_global_scale_;
  Scratch workspace_;
  Buffer global_scale_;
  Buffer values_;
  Buffer codes_;
  Buffer scales_;
  Buffer restored_;
};

}  // namespace cli
