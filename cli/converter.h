// Moves tensors from one file to another, a band at a time, so memory stays bounded.
#pragma once

#include <halquant/halquant.h>

#include <cstddef>
#include <span>

#include "cli/band_quantizer.h"
#include "cli/files.h"
#include "cli/safetensors.h"

namespace cli {

// Both ways fail on a NaN or an infinity in a weight.
class Converter {
 public:
  Converter(const InputFile& input, OutputFile& output, hq_device device);

  void copy(const safetensors::Entry& source, const safetensors::Entry& destination);

  // `source` is a weight matrix that is not empty. Gives the relative RMS error.
  double quantize(const safetensors::Entry& source, const safetensors::Entry& codes,
                  const safetensors::Entry& scales);

 private:
  void read(const safetensors::Entry& source, uint64_t position, std::span<std::byte> to) const;

  const InputFile& input_;
  OutputFile& output_;
  BandQuantizer quantizer_;
};

}  // namespace cli
