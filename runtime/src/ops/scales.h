// Blocks, and the shapes of their scales.
#pragma once

#include <halquant/halquant.h>

#include "grid.h"
#include "tensor.h"

namespace hq {

enum class Block { kWholeRow, k1x128, k128x128 };

// Four ue8m0 bytes make an int32.
constexpr int kScalesAWord = 4;

Block read_block(const char* name, hq_block block);

inline std::span<const hq_dtype> formats_for(Block block) {
  if (block == Block::kWholeRow) return kFormats;
  return kBlockFormats;
}

// Checks that `values` has the dimensions that the block spans.
void check_values_rank(const char* name, const hq_tensor& values, Block block);

// One entry for each block, with no padding. For whole rows the last size is 1.
Shape scales_shape(const hq_tensor& values, Block block);

// Checks that `scales` has at least `least`, and returns it with as many dimensions.
hq_tensor read_scales(const hq_tensor& scales, const Shape& least, Block block);

}  // namespace hq
