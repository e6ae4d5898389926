#include "ops/quantization.h"

#include <bit>

#include "launch.h"
#include "signatures/quantize.h"

namespace hq {
namespace {

using kernels::Quantize;

// What an MX rule adds to a maximum's bits, so that its exponent goes up where the rule says.
int32_t exponent_carry(hq_rule rule, const DTypeInfo& codes) {
  constexpr int32_t kMantissa = 0x7FFFFF;
  if (rule == HQ_RULE_CEIL) return kMantissa - (std::bit_cast<int32_t>(codes.largest) & kMantissa);
  return rule == HQ_RULE_EVEN ? 1 << (22 - codes.mantissa_bits) : 0;
}

void add_direct(Grid& grid, const QuantizedTensors& outputs, hq_block block, Quantize& arguments) {
  const hq_tensor& scales = outputs.scales;
  const bool packed = scales.dtype == HQ_INT32;
  const bool counts_tiles = block == kTile && !packed;
  arguments.codes = grid.dense(outputs.codes);
  const OperandId id = grid.per_block(scales);
  (packed ? arguments.packed : arguments.scales) = id;
  grid[id].counts_tiles = counts_tiles;
  if (packed) address_packed_bytes(grid[id], kBlockDim);
  grid.set_extent(id, {grid.width(),
                       {size_from_end(scales, 0) * (packed ? kScalesPerWord : 1),
                        size_from_end(scales, 1) * (counts_tiles ? kTileSide : 1)}});
}

// Seen from x, the transposed scales have a row for each tile, and an entry for each column or
// tile.
void add_transposed(Grid& grid, const QuantizedTensors& outputs, hq_block block,
                    Quantize& arguments) {
  const hq_tensor scales = transposed(outputs.scales);
  const bool packed = scales.dtype == HQ_INT32;
  const bool per_column = packed || block == k1x128;
  arguments.codes_t = grid.per_column(transposed(outputs.codes), Operand::Kind::kTransposed);
  const OperandId id = per_column ? grid.per_column(scales) : grid.per_block(scales);
  (packed ? arguments.packed_t : arguments.scales_t) = id;
  grid[id].counts_tiles = true;
  if (packed) address_packed_bytes(grid[id], kRowDim);
  grid.set_extent(
      id, Extent::of(scales.sizes[1] * (per_column ? 1 : kTileSide),
                     scales.sizes[0] * kTileSide * (packed ? kScalesPerWord : 1), kTileSide));
}

void by_blocks(const hq_context& context, const hq_tensor& x, const Quantization& job,
               Quantize arguments) {
  const hq_block block = job.blocking.block;
  const int64_t columns = size_from_end(x, 0);
  Grid grid = block == kWholeRow ? Grid(x, columns, 1)
                                 : Grid(x, block.columns, ceil_div(columns, block.columns));
  arguments.x = grid.dense(x);
  if (job.direct) add_direct(grid, *job.direct, block, arguments);
  if (job.transposed) add_transposed(grid, *job.transposed, block, arguments);

  using enum Quantize::Family;
  Quantize::Family family = block == kTile ? quantize_tiles : quantize_rows;
  if (job.transposed) {
    family = block == kTile ? quantize_tiles_and_transpose : quantize_rows_and_transpose;
  }
  if (family == quantize_rows) {
    grid.merge_rows(context.device.type);
  } else {
    grid.merge_tiles();
  }
  launch(context, grid, family, x.dtype, job.blocking.format.id, arguments);
}

void by_segments(const hq_context& context, hq_tensor x, QuantizedTensors outputs,
                 const Quantization& job, Quantize arguments) {
  const Blocking& blocking = job.blocking;
  Grid grid = segment_grid(blocking, x, outputs.codes, outputs.scales);
  arguments.x = grid.dense(x);
  arguments.global_scale = grid.shared(job.global_scale);
  arguments.codes = grid.dense(outputs.codes);
  arguments.scales = add_segment_scales(grid, blocking, outputs.scales);
  if (blocking.is_swizzled()) {
    grid.set_extent(arguments.scales,
                    Extent::of(size_from_end(outputs.scales, 0) * blocking.block.columns,
                               size_from_end(outputs.scales, 1), kTileSide));
  }
  grid.merge_rows(context.device.type);
  launch(context, grid, Quantize::Family::quantize_segments, x.dtype, blocking.format.id,
         arguments);
}

}  // namespace

void run_quantization(const hq_context& context, const hq_tensor& x, const Quantization& job) {
  const Format& format = job.blocking.format;
  const Quantize arguments{.divides = job.rule.divides(),
                           .power_of_two = job.rule.is_power_of_two(),
                           .amax_floor = job.rule.amax_floor,
                           .scale_max = job.rule.scale_max,
                           .exponent_carry = exponent_carry(job.rule.rule, info(format.codes)),
                           .transposed_only = !job.direct};
  if (job.direct && format.has_byte_scales()) {
    by_segments(context, x, *job.direct, job, arguments);
  } else {
    by_blocks(context, x, job, arguments);
  }
}

}  // namespace hq
