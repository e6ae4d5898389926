// One thread's way from a tile to its values.
#pragma once

#include <halquant/halquant.h>

#include <cstddef>
#include <span>

#include "cli/checkpoint/checkpoint.h"
#include "cli/reading/source.h"

namespace cli {

class BandReader {
 public:
  // Contiguous, and valid until the next call. Codes are decoded to `decoded`, and all else is as
  // it is stored.
  std::span<const std::byte> read(const OpenShards& shards, const Tile& tile,
                                  hq_dtype decoded = HQ_BF16);

 private:
  struct Request {
    const OpenShards& shards;
    const Source& source;
    const Encoding& encoding;
    hq_dtype decoded;
  };

  std::span<const std::byte> read_stored(const OpenShards& shards, const Source& source,
                                         const Band& band, hq_dtype decoded);
  std::span<const std::byte> decode_blocks(const Request& request, const Band& band);
  std::span<const std::byte> decode_groups(const Request& request, const Band& band);
  std::span<const std::byte> codes_of(const Request& request, const Band& band);
  std::span<const std::byte> stored_scales(const Request& request, const Band& blocks);
  std::span<const float> scales_by_row(const Request& request, const Band& band, uint64_t width);

  Scratch stored_;
  Scratch repacked_;
  Scratch stored_scales_;
  Scratch wide_scales_;
  Scratch row_scales_;
  Scratch values_;
  Scratch transposed_;
};

}  // namespace cli
