#include "ops/quantization.h"

#include <bit>

#include "generators/schedules/grids.h"
#include "launch.h"
#include "signatures/quantize.h"
#include "signatures/short_rows.h"
#include "targets.h"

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
      id,
      Extent::of(size_from_end(scales, 0) * (per_column ? 1 : kTileSide),
                 size_from_end(scales, 1) * kTileSide * (packed ? kScalesPerWord : 1), kTileSide));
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

bool try_short_rows(const hq_context& context, const hq_tensor& x, const Quantization& job) {
  constexpr auto kFamily = kernels::ShortRows::Family::quantize_short_rows;
  const int64_t columns = size_from_end(x, 0);
  const hq_format format = job.blocking.format.id;
  // Those of 32 and 64 have a size class of their own.
  if (columns == 0 || columns >= kTileSide || columns == 32 || columns == 64 || !job.direct ||
      job.counts != nullptr ||
      !has_kernel({choose_target(context), static_cast<Family>(kFamily), x.dtype, format})) {
    return false;
  }
  hq_tensor values = with_dense_rows(x);
  hq_tensor codes = with_dense_rows(job.direct->codes);
  hq_tensor scales = job.direct->scales;
  scales.strides[scales.rank - 1] = stride_from_end(scales, 1);
  join_rows({&values, &codes, &scales});
  const int64_t width = kShortRowsPerBlock * columns;
  const int64_t joined = size_from_end(values, 0);
  if (joined < width || std::abs(stride_from_end(scales, 0)) > INT32_MAX) return false;

  Grid grid(values, width, ceil_div(joined, width));
  kernels::ShortRows arguments{};
  set_rule(arguments, job);
  arguments.columns = static_cast<int32_t>(columns);
  arguments.x = grid.dense(values);
  arguments.codes = grid.dense(codes);
  arguments.scales = grid.per_block(scales, kShortRowsPerBlock);
  launch(context, grid, kFamily, x.dtype, format, arguments);
  return true;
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
  if (job.row_maxima != nullptr) arguments.row_maxima = grid.per_block(*job.row_maxima);
  if (job.column_maxima != nullptr) arguments.column_maxima = grid.per_column(*job.column_maxima);
  if (job.transposed || blocking.block == kTile) {
    grid.merge_tiles();
  } else {
    grid.merge_rows(context.device.type);
  }
  launch(context, grid, family_for(job), x.dtype, blocking.format.id, arguments);
}

}  // namespace hq
