#include "ops/scales.h"

#include <array>
#include <functional>
#include <tuple>

#include "generators/schedules/grids.h"
#include "status.h"

namespace hq {
namespace {

// Why the scales cannot have this layout, or NULL.
const char* objection_to_layout(const Blocking& blocking) {
  const auto& [format, block, layout] = blocking;
  if (layout == HQ_SCALES_PLAIN) return nullptr;
  if (format.has_byte_scales()) return blocking.is_swizzled() ? nullptr : "plain or swizzled";
  if (format.scales != HQ_F32) return "plain";
  return blocking.is_swizzled() ? "plain, scaled_mm or deepgemm" : nullptr;
}

void check_layout(const Blocking& blocking) {
  const hq_scale_layout layout = blocking.layout;
  if (layout < 0 || layout >= std::ssize(kScaleLayoutNames)) {
    fail(HQ_ERROR_VALUE, "options.scale_layout is ", layout, "; it must be ",
         list_choices(kScaleLayoutNames, std::identity()));
  }
  if (const char* allowed = objection_to_layout(blocking)) {
    fail(HQ_ERROR_VALUE, "options.scale_layout is ", kScaleLayoutNames[layout], "; for ",
         blocking.format.name, " it must be ", allowed);
  }
  if (layout == HQ_SCALES_DEEPGEMM && blocking.block.columns == HQ_WHOLE_ROW) {
    fail(HQ_ERROR_VALUE,
         "options.scale_layout is deepgemm; options.block must then be 1x128 or 128x128");
  }
}

void check_swizzled_strides(const hq_tensor& scales) {
  if (is_empty(scales) ||
      (stride_from_end(scales, 0) == 1 && stride_from_end(scales, 1) == size_from_end(scales, 0))) {
    return;
  }
  fail(HQ_ERROR_LAYOUT, "scales has shape ", Shape(scales), " and strides ",
       Shape(std::span(scales.strides, scales.rank)),
       "; each matrix of swizzled scales must be contiguous");
}

}  // namespace

const Format& read_format(const char* name, hq_format format) {
  if (const Format* found = find_format(format)) return *found;
  fail(HQ_ERROR_VALUE, name, " is ", DTypeName{format}, "; it must be ",
       list_choices(kFormats, std::mem_fn(&Format::name)));
}

Blocking read_blocking(const Format& format, hq_block block, hq_scale_layout layout) {
  if (block == kDefaultBlock) block = format.default_block();
  if (!format.takes(block)) {
    fail(HQ_ERROR_VALUE, "options.block is ", block, "; for ", format.name, " it must be ",
         list_choices(format.blocks, std::identity()));
  }
  const Blocking blocking{format, block, layout};
  check_layout(blocking);
  return blocking;
}

const hq_tensor* read_global_scale(Arguments& arguments, const Format& format,
                                   const hq_tensor* global_scale) {
  if (!format.has_global_scale()) {
    if (global_scale == nullptr) return nullptr;
    fail(HQ_ERROR_VALUE, "options.global_scale is given; ", format.name, " has none");
  }
  if (global_scale == nullptr) {
    fail(HQ_ERROR_VALUE, "options.global_scale is missing; ", format.name,
         " needs one, which global_scale() makes from the values");
  }
  return &arguments.number("options.global_scale", global_scale, kF32Only);
}

void check_values(const char* name, const hq_tensor& values, const Blocking& blocking) {
  if (blocking.block != kWholeTensor) check_rank(name, values, blocking.block == kTile ? 2 : 1);
  if (size_from_end(values, 0) % info(blocking.format.codes).numbers_per_element() != 0) {
    fail(HQ_ERROR_VALUE, name, " has shape ", Shape(values), "; for ", blocking.format.name,
         " its last size must be even, since a byte holds two codes");
  }
}

Shape codes_shape(const hq_tensor& values, const Format& format) {
  Shape shape(values);
  if (shape.rank() > 0) shape.from_end(0) /= info(format.codes).numbers_per_element();
  return shape;
}

Shape scales_shape(const hq_tensor& values, const Blocking& blocking) {
  const hq_block block = blocking.block;
  if (block == kWholeTensor) return {1};
  Shape shape =
      blocking.is_swizzled() && values.rank == 1 ? Shape{1, values.sizes[0]} : Shape(values);
  shape.from_end(0) = block == kWholeRow ? 1 : ceil_div(shape.from_end(0), block.columns);
  if (block.rows > 1) shape.from_end(1) = ceil_div(shape.from_end(1), block.rows);
  if (blocking.is_swizzled()) {
    shape.from_end(0) = round_up(shape.from_end(0), kSwizzleTile.columns);
    shape.from_end(1) = round_up(shape.from_end(1), kSwizzleTile.rows);
  }
  return shape;
}

hq_tensor describe_scales(const hq_tensor& values, const Blocking& blocking) {
  const auto& [format, block, layout] = blocking;
  const hq_dtype dtype = format.scales_for(values.dtype);
  Shape shape = scales_shape(values, blocking);
  if (block == kWholeRow && layout == HQ_SCALES_PLAIN) shape = shape.without_last();
  if (block == kTile && layout == HQ_SCALES_SCALED_MM) {
    shape.from_end(0) = round_up(shape.from_end(0), 4);
  }
  if (block != k1x128 || layout == HQ_SCALES_PLAIN || values.rank < 2) {
    return contiguous(dtype, values.device, shape);
  }
  // Column-major. DeepGEMM's copy engine needs each column to start at a multiple of 16 bytes.
  const int64_t rows = shape.from_end(1);
  shape.from_end(1) = shape.from_end(0);
  shape.from_end(0) = layout == HQ_SCALES_DEEPGEMM ? round_up(rows, 4) : rows;
  hq_tensor scales = transposed(contiguous(dtype, values.device, shape));
  scales.sizes[scales.rank - 2] = rows;
  return scales;
}

hq_tensor read_scales(const char* name, const hq_tensor& scales, const Shape& least,
                      const Blocking& blocking) {
  if (blocking.block == kWholeRow) {
    if (Shape(scales) == least) return scales;
    check_shape(name, scales, least.without_last());
    hq_tensor result = scales;
    result.sizes[result.rank] = 1;
    result.strides[result.rank++] = 0;
    return result;
  }
  if (blocking.block == kWholeTensor || blocking.format.scales != HQ_F32) {
    if (Shape(scales) != least) {
      fail(HQ_ERROR_VALUE, name, " has shape ", Shape(scales), "; it must be ", least, " for ",
           kScaleLayoutNames[blocking.layout], " scales of ", blocking.format.name, " by ",
           blocking.block);
    }
    if (blocking.is_swizzled()) check_swizzled_strides(scales);
    return scales;
  }
  bool fits = scales.rank == least.rank();
  for (int dim = 0; fits && dim < least.rank(); dim++) {
    const bool may_be_padded = dim >= least.rank() - 2;
    fits = may_be_padded ? scales.sizes[dim] >= least[dim] : scales.sizes[dim] == least[dim];
  }
  if (!fits) {
    fail(HQ_ERROR_VALUE, name, " has shape ", Shape(scales), "; it must be ", least,
         ", or larger in its last two dimensions");
  }
  return scales;
}

void address_packed_bytes(Operand& operand, int dim) {
  operand.dtype = HQ_E8M0;
  operand.column_stride *= kScalesPerWord;
  for (int64_t& stride : operand.strides) stride *= kScalesPerWord;
  (dim == kBlockDim ? operand.jumps.every_4_blocks : operand.jumps.every_4_rows) =
      operand.strides[dim] - kScalesPerWord;
  operand.strides[dim] = 1;
}

Grid segment_grid(const Blocking& blocking, hq_tensor& values, hq_tensor& codes,
                  hq_tensor& scales) {
  if (!blocking.is_swizzled() && size_from_end(values, 0) % blocking.block.columns == 0) {
    std::array joined{with_dense_rows(values), with_dense_rows(codes), scales};
    join_rows({&joined[0], &joined[1], &joined[2]});
    // Blocks can become the rows of a GPU's groups only if all are whole.
    if (grids_for(values.device.type).groups_blocks ||
        size_from_end(joined[0], 0) % kTileSide == 0) {
      std::tie(values, codes, scales) = std::tuple_cat(joined);
    }
  }
  return {values, kTileSide, ceil_div(size_from_end(values, 0), kTileSide)};
}

// With T tiles in a row of tiles, swizzled scale (r, c) is byte
//   (r / 128 * T + c / 4) * 512 + r % 32 * 16 + r % 128 / 32 * 4 + c % 4
OperandId add_segment_scales(Grid& grid, const Blocking& blocking, const hq_tensor& scales) {
  const int64_t segments = kTileSide / blocking.block.columns;
  const OperandId id = grid.per_block(scales, segments);
  if (!blocking.is_swizzled()) return id;
  constexpr int64_t kTileBytes = kSwizzleTile.rows * kSwizzleTile.columns;
  const int64_t tiles = size_from_end(scales, 0) / kSwizzleTile.columns;
  Operand& operand = grid[id];
  operand.strides[kBlockDim] = segments / kSwizzleTile.columns * kTileBytes;
  operand.strides[kRowDim] = 16;
  operand.jumps = {.every_4_columns = kTileBytes - 4,
                   .every_32_rows = 4 - 32 * 16,
                   .every_128_rows = tiles * kTileBytes - 4 * 4};
  return id;
}

}  // namespace hq
