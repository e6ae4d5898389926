// Reads FP8 checkpoints, whichever tool made them.
#pragma once

#include <halquant/halquant.h>

#include <cstddef>
#include <span>
#include <vector>

#include "cli/checkpoint/checkpoint.h"
#include "cli/conversion/bands.h"
#include "cli/conversion/step.h"

namespace cli {

// A step for each tensor: FP8 ones are dequantized, and their scales dropped. Fails on scales that
// are absent or do not fit, and on any other kind of quantization.
std::vector<Step> plan_dequantization(const Checkpoint& checkpoint);

// Opens the shards that hold the tensor and its scales.
void open_shards_of(const Step& step, OpenShards& shards);

class BandDequantizer {
 public:
  // code * scale, in `dtype`, for any band of the tensor. Valid until the next call.
  std::span<const std::byte> read(const OpenShards& shards, const Step& step, const Band& band,
                                  hq_dtype dtype);

 private:
  std::span<const float> scales_by_row(const OpenShards& shards, const Step& step,
                                       const Band& band);

  Scratch codes_;
  Scratch stored_scales_;
  Scratch wide_scales_;
  Scratch row_scales_;
  Scratch values_;
};

}  // namespace cli
