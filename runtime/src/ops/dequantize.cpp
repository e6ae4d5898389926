#include "signatures/dequantize.h"

#include <functional>

#include "arguments.h"
#include "launch.h"
#include "ops/scales.h"

namespace hq {
namespace {

using kernels::Dequantize;

// A larger tensor would hold enough scales too, but those of another block or layout. So the only
// padding allowed is what the quantizers write: to a multiple of 4, of rows or of tiles in a row.
void check_block_scales(const hq_tensor& scales, Shape exact, hq_block block) {
  const Shape given(scales);
  if (given == exact) return;
  if (exact.rank() == 1) check_shape("scales", scales, exact);
  Shape padded = exact;
  int64_t& size = padded.from_end(block == k1x128 ? 1 : 0);
  size = round_up(size, 4);
  // fp8_quant_blockwise's padded scales are transposed. If they are square, only the strides tell
  // whether the caller has transposed them back.
  const bool may_be_transposed =
      block == k1x128 && size == padded.from_end(0) && stride_from_end(scales, 1) != 1;
  if (given == padded && !may_be_transposed) return;
  const std::string alternative =
      padded == exact ? ""
                      : text(" or ", padded, may_be_transposed ? " in column-major order" : "");
  fail(HQ_ERROR_VALUE, "scales has shape ", given, "; it must be ", exact, alternative,
       " for blocks of ", block,
       " (scales made with output_scale_transpose must be transposed back)");
}

std::span<const hq_dtype> scale_dtypes(const Format& format) {
  static constexpr std::array<hq_dtype, 2> kPlainOrPacked{HQ_F32, HQ_INT32};
  if (format.scales == kDTypeOfValues) return kFloats;
  if (format.scales == HQ_F32) return kPlainOrPacked;
  return {&format.scales, 1};
}

// If only the codes fit, the scales' own check then says what they must be.
const Format& format_of(const hq_tensor& codes, const hq_tensor& scales) {
  const Format* found = nullptr;
  for (const Format& format : kFormats) {
    if (format.codes != codes.dtype) continue;
    if (std::ranges::count(scale_dtypes(format), scales.dtype) > 0) return format;
    if (found == nullptr) found = &format;
  }
  if (found != nullptr) return *found;
  fail(HQ_ERROR_DTYPE, "codes has dtype ", DTypeName{codes.dtype}, "; it must be that of ",
       list_choices(kFormats, std::mem_fn(&Format::name)));
}

struct Tensors {
  hq_tensor codes;
  hq_tensor scales;
  const hq_tensor* global_scale;
  hq_tensor y;
};

void by_segments(const hq_context& context, const Blocking& blocking, Tensors tensors) {
  auto& [codes, scales, global_scale, y] = tensors;
  Grid grid = segment_grid(blocking, y, codes, scales);
  const Dequantize arguments{.codes = grid.dense(codes),
                             .scales = add_segment_scales(grid, blocking, scales),
                             .global_scale = grid.shared(global_scale),
                             .result = grid.dense(y)};
  grid.merge_segment_map(context.device.type);
  launch(context, grid, Dequantize::Family::dequantize_segments, blocking.format.id, y.dtype,
         arguments);
}

void by_blocks(const hq_context& context, const Blocking& blocking, Tensors tensors) {
  auto& [codes, scales, global_scale, y] = tensors;
  const hq_block block = blocking.block;
  bool tiles = block == kTile;
  // A single column of whole tiles is a batch of narrow matrices with one scale each, and so can be
  // merged as rows are.
  if (tiles && size_from_end(y, 0) <= kTileSide && size_from_end(y, 1) % kTileSide == 0 &&
      y.rank < HQ_MAX_RANK) {
    codes = group_rows(codes, kTileSide);
    y = group_rows(y, kTileSide);
    scales = group_rows(scales, 1);
    tiles = false;
  }
  if (block == kWholeTensor) {
    codes = with_dense_rows(codes);
    y = with_dense_rows(y);
    join_rows({&codes, &y});
  }

  Grid grid = block.columns == HQ_WHOLE_ROW
                  ? Grid::for_map(y)
                  : Grid(y, block.columns, ceil_div(size_from_end(y, 0), block.columns));
  const Dequantize arguments{
      .codes = grid.dense(codes), .scales = grid.per_block(scales), .result = grid.dense(y)};
  Operand& operand = grid[arguments.scales];
  if (tiles) std::swap(operand.strides[kRowDim], operand.jumps.every_128_rows);
  if (scales.dtype == HQ_INT32) address_packed_bytes(operand, kBlockDim);
  grid.merge_map();
  launch(context, grid, Dequantize::Family::dequantize, blocking.format.id, y.dtype, arguments);
}

hq_tensor read_scales_for(const hq_tensor& scales, const hq_tensor& values,
                          const Blocking& blocking) {
  Shape least = scales_shape(values, blocking);
  if (scales.dtype == HQ_INT32) {
    if (blocking.block != k1x128) {
      fail(HQ_ERROR_DTYPE,
           "scales has dtype int32, which is packed ue8m0; options.block must then be 1x128");
    }
    least.from_end(0) = ceil_div(least.from_end(0), kScalesPerWord);
  }
  if (blocking.format.scales == HQ_F32 && blocking.block.columns != HQ_WHOLE_ROW) {
    check_block_scales(scales, least, blocking.block);
  }
  return read_scales("scales", scales, least, blocking);
}

}  // namespace
}  // namespace hq

hq_status hq_dequantize(const hq_context* context, const hq_tensor* codes, const hq_tensor* scales,
                        const hq_dequantize_options* options, const hq_tensor* y) {
  using namespace hq;
  return guarded(__func__, [&] {
    const auto settings =
        read_sized<hq_dequantize_options>("options", options, HQ_DEQUANTIZE_OPTIONS_INIT, 16);
    require("codes", codes);
    const Format& format = settings.format != 0 ? read_format("options.format", settings.format)
                                                : format_of(*codes, require("scales", scales));
    const Blocking blocking = read_blocking(format, settings.block, settings.scale_layout);

    Arguments arguments(context);
    hq_tensor values = arguments.input("codes", codes, {&format.codes, 1}, Layout::kRows);
    if (values.rank > 0) values.sizes[values.rank - 1] *= info(format.codes).numbers_per_element();
    check_values("codes", values, blocking);
    arguments.input("scales", scales, scale_dtypes(format), Layout::kAny);
    const hq_tensor by_block = read_scales_for(*scales, values, blocking);
    const hq_tensor* global_scale = read_global_scale(arguments, format, settings.global_scale);
    check_shape("y", arguments.output("y", y, kFloats, Layout::kRows), Shape(values));
    (format.has_byte_scales() ? by_segments : by_blocks)(arguments.finish(), blocking,
                                                         {*codes, by_block, global_scale, *y});
  });
}
