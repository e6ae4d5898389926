#include "ops/quantization.h"

#include <bit>

#include "launch.h"
#include "signatures/quantize.h"

namespace hq {
namespace {

using kernels::Quantize;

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

Quantize::Family family_for(const Quantization& job) {
  using enum Quantize::Family;
  if (job.blocking.format.has_byte_scales()) return quantize_segments;
  if (job.blocking.block == kTile)
    return job.transposed ? quantize_tiles_and_transpose : quantize_tiles;
  return job.transposed ? quantize_rows_and_transpose : quantize_rows;
}

}  // namespace

int32_t exponent_carry(hq_rule rule, const DTypeInfo& codes) {
  constexpr int32_t kMantissa = 0x7FFFFF;
  if (rule == HQ_RULE_CEIL) return kMantissa - (std::bit_cast<int32_t>(codes.largest) & kMantissa);
  return rule == HQ_RULE_EVEN ? 1 << (22 - codes.mantissa_bits) : 0;
}

Grid grid_for(const hq_tensor& values, const Blocking& blocking) {
  const int64_t columns = size_from_end(values, 0);
  if (blocking.block == kWholeRow) return {values, columns, 1};
  const int64_t width = blocking.format.has_byte_scales() ? kTileSide : blocking.block.columns;
  return {values, width, ceil_div(columns, width)};
}

OperandId add_scales(Grid& grid, const hq_tensor& scales, const Blocking& blocking) {
  const int64_t columns = size_from_end(scales, 0);
  const int64_t rows = size_from_end(scales, 1);
  if (blocking.format.has_byte_scales()) {
    const OperandId id = add_segment_scales(grid, blocking, scales);
    if (blocking.is_swizzled()) {
      grid.set_extent(id, Extent::of(columns * blocking.block.columns, rows, kTileSide));
    }
    return id;
  }
  const bool packed = scales.dtype == HQ_INT32;
  const bool counts_tiles = blocking.block == kTile && !packed;
  const OperandId id = grid.per_block(scales);
  grid[id].counts_tiles = counts_tiles;
  if (packed) address_packed_bytes(grid[id], kBlockDim);
  grid.set_extent(
      id, {grid.width(),
           {columns * (packed ? kScalesPerWord : 1), rows * (counts_tiles ? kTileSide : 1)}});
  return id;
}

void run_quantization(const hq_context& context, const hq_tensor& x, const Quantization& job) {
  const Blocking& blocking = job.blocking;
  hq_tensor values = x;
  std::optional<QuantizedTensors> direct = job.direct;
  Grid grid = direct && blocking.format.has_byte_scales() && job.counts == nullptr
                  ? segment_grid(blocking, values, direct->codes, direct->scales)
                  : grid_for(values, blocking);
  Quantize arguments{};
  set_rule(arguments, job);
  arguments.transposed_only = !direct;
  arguments.x = grid.dense(values);
  arguments.global_scale = grid.shared(job.global_scale);
  arguments.counts = grid.counts(job.counts);
  if (direct) {
    arguments.codes = grid.dense(direct->codes);
    (direct->scales.dtype == HQ_INT32 ? arguments.packed : arguments.scales) =
        add_scales(grid, direct->scales, blocking);
  }
  if (job.transposed) add_transposed(grid, *job.transposed, blocking.block, arguments);
  if (job.transposed || blocking.block == kTile) {
    grid.merge_tiles();
  } else {
    grid.merge_rows(context.device.type);
  }
  launch(context, grid, family_for(job), x.dtype, blocking.format.id, arguments);
}

}  // namespace hq
