#include "arguments.h"
#include "launch.h"
#include "ops/scales.h"

namespace hq {
namespace {

// A larger tensor would hold enough scales too, but those of another block or layout. So the only
// padding allowed is what the quantizers write: to a multiple of 4, of rows or of tiles in a row.
void check_block_scales(const hq_tensor& scales, Shape exact, Block block) {
  const Shape given(scales);
  if (given == exact) return;
  if (exact.rank() == 1) check_shape("scales", scales, exact);
  Shape padded = exact;
  int64_t& size = padded.from_end(block == Block::k1x128 ? 1 : 0);
  size = round_up(size, 4);
  // fp8_quant_blockwise's padded scales are transposed. If they are square, only the strides tell
  // whether the caller has transposed them back.
  const bool may_be_transposed =
      block == Block::k1x128 && size == padded.from_end(0) && stride_from_end(scales, 1) != 1;
  if (given == padded && !may_be_transposed) return;
  const std::string alternative =
      padded == exact ? ""
                      : text(" or ", padded, may_be_transposed ? " in column-major order" : "");
  fail(HQ_ERROR_VALUE, "scales has shape ", given, "; it must be ", exact, alternative,
       " for blocks of ", block == Block::k1x128 ? "1x128" : "128x128",
       " (scales made with output_scale_transpose must be transposed back)");
}

}  // namespace
}  // namespace hq

hq_status hq_dequantize(const hq_context* context, const hq_tensor* codes, const hq_tensor* scales,
                        const hq_dequantize_options* options, const hq_tensor* y) {
  using namespace hq;
  return guarded(__func__, [&] {
    const auto settings =
        read_sized<hq_dequantize_options>("options", options, HQ_DEQUANTIZE_OPTIONS_INIT, 16);
    const Block block = read_block("options.block", settings.block);

    Arguments arguments(context);
    arguments.input("codes", codes, formats_for(block), Layout::kRows);
    check_values_rank("codes", *codes, block);
    constexpr std::array<hq_dtype, 2> kPlainOrPacked{HQ_F32, HQ_INT32};
    const bool packed =
        arguments.input("scales", scales, kPlainOrPacked, Layout::kAny).dtype == HQ_INT32;
    if (packed && block != Block::k1x128) {
      fail(HQ_ERROR_DTYPE,
           "scales has dtype int32, which is packed ue8m0; options.block must then be 1x128");
    }
    Shape least = scales_shape(*codes, block);
    if (packed) least.from_end(0) = ceil_div(least.from_end(0), kScalesAWord);
    if (block != Block::kWholeRow) check_block_scales(*scales, least, block);
    hq_tensor by_block = read_scales(*scales, least, block);
    check_shape("y", arguments.output("y", y, kFloats, Layout::kRows), Shape(*codes));

    hq_tensor from = *codes;
    hq_tensor to = *y;
    bool tiles = block == Block::k128x128;
    // A single column of whole tiles is a batch of narrow matrices with one scale each, and so can
    // be merged as rows are.
    if (tiles && least.from_end(0) == 1 && size_from_end(from, 1) % kTileSide == 0 &&
        from.rank < HQ_MAX_RANK) {
      from = group_rows(from, kTileSide);
      to = group_rows(to, kTileSide);
      by_block = group_rows(by_block, 1);
      tiles = false;
    }

    Grid grid = block == Block::kWholeRow
                    ? Grid::for_map(from)
                    : Grid(from, kTileSide, ceil_div(size_from_end(from, 0), kTileSide));
    grid.add_dense(from);
    Operand& operand = grid.add_per_block(by_block);
    operand.counts_tiles = tiles;
    if (packed) operand.packed_dim = kBlockDim;
    grid.add_dense(to);
    grid.merge_map();
    launch(arguments.finish(), {Family::dequantize, codes->dtype, y->dtype}, grid,
           {&tiles, &scales->dtype});
  });
}
