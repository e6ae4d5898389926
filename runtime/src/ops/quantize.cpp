#include "ops/quantize.h"

#include <bit>
#include <cmath>

#include "arguments.h"
#include "launch.h"

namespace hq {
namespace {

// In the rows and blocks of x. Padding lies past x's own extent.
Extent scales_extent(const hq_tensor& scales, Block block, int64_t width) {
  const bool packed = scales.dtype == HQ_INT32;
  const int64_t rows_a_scale = block == Block::k128x128 && !packed ? kTileSide : 1;
  return {width,
          {size_from_end(scales, 0) * (packed ? kScalesAWord : 1),
           size_from_end(scales, 1) * rows_a_scale}};
}

// The kernel takes the scales twice, as floats and as packed bytes, and writes them one way.
void add_direct(Grid& grid, const std::optional<QuantizedTensors>& direct, Block block) {
  if (!direct) {
    for (int n = 0; n < 3; n++) grid.add_absent();
    grid.add_extent({});
    return;
  }
  grid.add_dense(direct->codes);
  const bool packed = direct->scales.dtype == HQ_INT32;
  Operand& operand = grid.add_per_block(direct->scales);
  operand.counts_tiles = block == Block::k128x128 && !packed;
  if (packed) operand.packed_dim = kBlockDim;
  grid.repeat_last();
  grid.add_extent(scales_extent(direct->scales, block, grid.width()));
}

// Seen from x, the transposed scales have a row for each tile, and an entry for each column or
// tile.
void add_transposed(Grid& grid, const QuantizedTensors& outputs, Block block) {
  grid.add_per_column(transposed(outputs.codes)).kind = Operand::Kind::kTransposed;
  const hq_tensor scales = transposed(outputs.scales);
  const bool packed = scales.dtype == HQ_INT32;
  const bool per_column = packed || block == Block::k1x128;
  Operand& operand = per_column ? grid.add_per_column(scales) : grid.add_per_block(scales);
  operand.counts_tiles = true;
  if (packed) operand.packed_dim = kRowDim;
  grid.repeat_last();
  grid.add_extent(Extent::of(scales.sizes[1] * (per_column ? 1 : kTileSide),
                             scales.sizes[0] * kTileSide * (packed ? kScalesAWord : 1), kTileSide));
}

struct Settings : Quantization {
  hq_scale_layout scale_layout;
};

Settings read_options(const hq_quantize_options* given) {
  const auto options =
      read_sized<hq_quantize_options>("options", given, HQ_QUANTIZE_OPTIONS_INIT, 40);
  check_reserved("options.reserved", options.reserved);
  const Block block = read_block("options.block", options.block);
  check_format("options.format", options.format, formats_for(block));
  if (options.rule < HQ_RULE_DIVIDE || options.rule > HQ_RULE_POW2) {
    fail(HQ_ERROR_VALUE, "options.rule is ", options.rule, "; it must be divide, multiply or pow2");
  }
  check_finite_and_not_negative("options.amax_floor", options.amax_floor);
  const DTypeInfo& format = *find_dtype(options.format);
  const float scale_max = std::bit_cast<uint32_t>(options.scale_max) == 0 ? format.default_scale_max
                                                                          : options.scale_max;
  if (std::isnan(scale_max) || scale_max < 4 || scale_max > format.largest) {
    fail(HQ_ERROR_VALUE, "options.scale_max is ", scale_max, "; for ", format.name,
         " it must be from 4 to ", format.largest);
  }
  if (options.scale_layout < HQ_SCALES_PLAIN || options.scale_layout > HQ_SCALES_DEEPGEMM) {
    fail(HQ_ERROR_VALUE, "options.scale_layout is ", options.scale_layout,
         "; it must be plain, scaled_mm or deepgemm");
  }
  if (options.scale_layout == HQ_SCALES_DEEPGEMM && block == Block::kWholeRow) {
    fail(HQ_ERROR_VALUE,
         "options.scale_layout is deepgemm; options.block must then be 1x128 or 128x128");
  }
  return {{options.format, block, options.rule, options.amax_floor, scale_max, {}, {}},
          options.scale_layout};
}

hq_tensor describe_scales(const hq_tensor& x, Block block, hq_scale_layout layout) {
  Shape shape = scales_shape(x, block);
  if (block == Block::kWholeRow && layout == HQ_SCALES_PLAIN) shape = shape.without_last();
  if (block == Block::k128x128 && layout == HQ_SCALES_SCALED_MM) {
    shape.from_end(0) = round_up(shape.from_end(0), 4);
  }
  if (block != Block::k1x128 || layout == HQ_SCALES_PLAIN || x.rank < 2) {
    return contiguous(HQ_F32, x.device, shape);
  }
  // Column-major. DeepGEMM's copy engine needs each column to start at a multiple of 16 bytes.
  const int64_t rows = shape.from_end(1);
  shape.from_end(1) = shape.from_end(0);
  shape.from_end(0) = layout == HQ_SCALES_DEEPGEMM ? round_up(rows, 4) : rows;
  hq_tensor scales = transposed(contiguous(HQ_F32, x.device, shape));
  scales.sizes[scales.rank - 2] = rows;
  return scales;
}

void describe_outputs(const hq_tensor* x, const hq_quantize_options* options, hq_tensor* codes,
                      hq_tensor* scales) {
  const Settings settings = read_options(options);
  const hq_tensor values = read_description("x", x, kFloats);
  check_values_rank("x", values, settings.block);
  require("scales", scales);
  require("codes", codes) = contiguous(settings.format, values.device, Shape(values));
  *scales = describe_scales(values, settings.block, settings.scale_layout);
}

void quantize(const hq_context* context, const hq_tensor* x, const hq_quantize_options* options,
              const hq_tensor* codes, const hq_tensor* scales) {
  Quantization job = read_options(options);
  Arguments arguments(context);
  check_values_rank("x", arguments.input("x", x, kFloats, Layout::kRows), job.block);
  check_shape("codes", arguments.output("codes", codes, {&job.format, 1}, Layout::kRows),
              Shape(*x));
  arguments.output("scales", scales, kF32Only, Layout::kAny);
  job.direct = {*codes, read_scales(*scales, scales_shape(*x, job.block), job.block)};
  run_quantization(arguments.finish(), *x, job);
}

constexpr hq_quantize_options fp8_quant_options() {
  hq_quantize_options options = HQ_QUANTIZE_OPTIONS_INIT;
  options.amax_floor = 1e-4F;
  return options;
}

constexpr hq_quantize_options kFp8QuantOptions = fp8_quant_options();

}  // namespace

void run_quantization(const hq_context& context, const hq_tensor& x, const Quantization& job) {
  const int64_t columns = size_from_end(x, 0);
  Grid grid = job.block == Block::kWholeRow ? Grid(x, columns, 1)
                                            : Grid(x, kTileSide, ceil_div(columns, kTileSide));
  grid.add_dense(x);
  add_direct(grid, job.direct, job.block);
  if (job.transposed) {
    add_transposed(grid, *job.transposed, job.block);
  } else {
    grid.add_extent({});
  }

  const bool tiles = job.block == Block::k128x128;
  Family family = tiles ? Family::quantize_tiles : Family::quantize_rows;
  if (job.transposed) {
    family = tiles ? Family::quantize_tiles_and_transpose : Family::quantize_rows_and_transpose;
  }
  if (family == Family::quantize_rows) {
    grid.merge_rows(context.device.type);
  } else {
    grid.merge_tiles();
  }

  const bool divides = job.rule == HQ_RULE_DIVIDE;
  const bool power_of_two = job.rule == HQ_RULE_POW2;
  const float amax_floor = std::abs(job.amax_floor);
  const bool packed = (job.direct && job.direct->scales.dtype == HQ_INT32) ||
                      (job.transposed && job.transposed->scales.dtype == HQ_INT32);
  const bool transposed_only = !job.direct;
  launch(context, {family, x.dtype, job.format}, grid,
         {&divides, &power_of_two, &amax_floor, &job.scale_max, &packed, &transposed_only});
}

}  // namespace hq

hq_status hq_quantize_outputs(const hq_tensor* x, const hq_quantize_options* options,
                              hq_tensor* codes, hq_tensor* scales) {
  return hq::guarded(__func__, [&] { hq::describe_outputs(x, options, codes, scales); });
}

hq_status hq_quantize(const hq_context* context, const hq_tensor* x,
                      const hq_quantize_options* options, const hq_tensor* codes,
                      const hq_tensor* scales) {
  return hq::guarded(__func__, [&] { hq::quantize(context, x, options, codes, scales); });
}

hq_status hq_fp8_quant_outputs(const hq_tensor* x, hq_tensor* scales, hq_tensor* codes) {
  return hq::guarded(__func__,
                     [&] { hq::describe_outputs(x, &hq::kFp8QuantOptions, codes, scales); });
}

hq_status hq_fp8_quant(const hq_context* context, const hq_tensor* x, const hq_tensor* scales,
                       const hq_tensor* codes) {
  return hq::guarded(__func__,
                     [&] { hq::quantize(context, x, &hq::kFp8QuantOptions, codes, scales); });
}
