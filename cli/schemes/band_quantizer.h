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
  };

  BandQuantizer(hq_device device, hq_rule rule);

  Result quantize(std::span<const std::byte> values, hq_dtype dtype, const Band& band);

  // What a loader makes of the latest result.
  std::span<const float> restore();

 private:
  // Host memory, with a twin on the GPU if the work runs there.
  class Buffer {
   public:
    halquant::Tensor place(const halquant::Tensor& tensor);  // where the kernels run
    std::span<const std::byte> fetch(const halquant::Tensor& placed);

   private:
    Scratch host_;
    std::optional<harness::Memory> twin_;
  };

  halquant::Context context_;
  halquant::QuantizeOptions options_;
  halquant::Quantized latest_;
  Buffer values_;
  Buffer codes_;
  Buffer scales_;
  Buffer restored_;
};

}  // namespace cli
