// Blocks, and the shapes and layouts of their codes and scales.
#pragma once

#include <halquant/halquant.h>

#include "arguments.h"
#include "grid.h"

namespace hq {

// Four ue8m0 bytes make an int32.
constexpr int kScalesPerWord = 4;

// How a tensor is quantized, as far as that decides shapes.
struct Blocking {
  const Format& format;
  hq_block block;
  hq_scale_layout layout;

  bool is_swizzled() const { return layout == HQ_SCALES_SWIZZLED; }
};

const Format& read_format(const char* name, hq_format format);

// Fills in the default block, and refuses what the format lacks.
Blocking read_blocking(const Format& format, hq_block block, hq_scale_layout layout);

// NULL unless the format has one.
const hq_tensor* read_global_scale(Arguments& arguments, const Format& format,
                                   const hq_tensor* global_scale);

// Checks that `values` has the dimensions that the block spans, and whole pairs of codes.
void check_values(const char* name, const hq_tensor& values, const Blocking& blocking);

Shape codes_shape(const hq_tensor& values, const Format& format);

// One entry for each block, padded only if swizzled. For whole rows the last size is 1.
Shape scales_shape(const hq_tensor& values, const Blocking& blocking);

// In the layout that `blocking` names.
hq_tensor describe_scales(const hq_tensor& values, const Blocking& blocking);

// Checks that `scales` has the shape `least`, or f32 padding beyond it, and returns it with as many
// dimensions.
hq_tensor read_scales(const char* name, const hq_tensor& scales, const Shape& least,
                      const Blocking& blocking);

// Turns the operand of some int32 words into one of their bytes, which follow each other along
// `dim`.
void address_packed_bytes(Operand& operand, int dim);

// One-byte scales are several to a kernel's block, which is 128 values wide. Where it can, this
// first joins the tensors' rows, so that few of those blocks are partly empty.
Grid segment_grid(const Blocking& blocking, hq_tensor& values, hq_tensor& codes, hq_tensor& scales);
OperandId add_segment_scales(Grid& grid, const Blocking& blocking, const hq_tensor& scales);

}  // namespace hq
