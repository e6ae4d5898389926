#include "tests/support/quantizing.h"

#include <algorithm>
#include <cstring>

#include "tests/support/patterns.h"

namespace support {
namespace {

using reference::round_up;

// As the table of f32 scales in docs/operators.md has them.
void lay_out(Operand& scales, hq_block block, hq_scale_layout layout) {
  const Array plain = scales.values;
  Shape shape = plain.shape();
  if (layout == HQ_SCALES_PLAIN || block.rows == HQ_ALL_ROWS) return;
  if (block.columns == HQ_WHOLE_ROW) {
    shape.push_back(1);
    scales.values = plain.reshaped(shape);
  } else if (block.rows > 1 && layout == HQ_SCALES_SCALED_MM) {
    scales.values = plain.padded(plain.rows(), round_up(plain.columns(), 4), reference::kScaleOne);
  } else if (block.rows == 1 && shape.size() > 1) {
    if (layout == HQ_SCALES_DEEPGEMM) shape.end()[-2] = round_up(plain.rows(), 4);
    scales.strides = column_major_strides(shape);
    return;
  }
  scales.strides = contiguous_strides(scales.values.shape());
}

// For a tensor of [E, rows] or [E, rows, columns].
Array rows_in_use(const Shape& shape, const std::vector<int64_t>& counts, int64_t most) {
  Array in_use(HQ_INT8, shape);
  const int64_t columns = shape.size() > 2 ? shape[2] : 1;
  std::memset(in_use.data(), 0, in_use.count());
  for (int64_t expert = 0; expert < shape[0]; expert++) {
    std::memset(in_use.data() + expert * shape[1] * columns, 1,
                std::clamp<int64_t>(counts[expert], 0, most) * columns);
  }
  return in_use;
}

}  // namespace

bool Quantizing::is_fused(hq_dtype dtype) const {
  const hq_format format = options.format;
  if (dtype == HQ_F32) return false;
  if (format == HQ_E4M3) return scale || options.block.rows == 1;
  return format == HQ_MXFP8 || format == HQ_NVFP4 || (format == HQ_INT8 && options.block.rows == 1);
}

Quantizing by_given_scale(float scale, hq_format format) {
  return {quantize_options(kWholeTensor, HQ_RULE_DEFAULT, format), scale};
}

std::vector<Quantizing> every_quantizing() {
  std::vector<Quantizing> all;
  const auto add = [&](const std::vector<hq_quantize_options>& choices, hq_scale_layout layout) {
    for (hq_quantize_options options : choices) {
      options.scale_layout = layout;
      all.push_back({options});
    }
  };
  for (const hq_block block : {kWholeRow, kBlock1x128, kBlock128x128, kWholeTensor}) {
    add(every_format_and_rule(block), HQ_SCALES_PLAIN);
    add(every_format_and_rule(block), HQ_SCALES_SCALED_MM);
    if (block.columns != HQ_WHOLE_ROW) add(every_format_and_rule(block), HQ_SCALES_DEEPGEMM);
  }
  for (const hq_format format : kSmallBlockFormats) {
    add(every_rule_and_block(format), HQ_SCALES_PLAIN);
    if (format != HQ_INT4) add(every_rule_and_block(format), HQ_SCALES_SWIZZLED);
  }
  for (const hq_format format : kFormats) all.push_back(by_given_scale(0.013F, format));
  return all;
}

std::vector<Quantizing> fused_quantizings() {
  return {{quantize_options(kWholeRow)},   {quantize_options(kWholeRow, HQ_RULE_DIVIDE, HQ_INT8)},
          {quantize_options(kBlock1x128)}, by_given_scale(0.013F),
          {small_block_options(HQ_MXFP8)}, {small_block_options(HQ_NVFP4)}};
}

std::vector<Quantizing> quantizings_of_each_kernel() {
  std::vector<Quantizing> all = fused_quantizings();
  all.push_back({quantize_options(kWholeRow, HQ_RULE_DIVIDE, HQ_E5M2)});
  return all;
}

Case quantize_case(const Array& x, const Quantizing& how) {
  const hq_quantize_options& options = how.options;
  if (reference::has_small_blocks(options.format))
    return small_block_case(x, options, how.global_scale);
  if (how.scale) return given_scale_case(x, *how.scale, options.format);
  Case test_case = quantize_case(x, options);
  lay_out(test_case.operand("scales"), reference::block_or_default(options.block, options.format),
          options.scale_layout);
  return test_case;
}

Case with_counts(Case batch, const std::vector<int64_t>& counts) {
  const int64_t rows = batch.operand("x").values.rows();
  for (Operand& operand : batch.operands) {
    if (operand.values.shape().size() < 2) continue;
    const Array in_use = rows_in_use(operand.values.shape(), counts, rows);
    operand.in_use = operand.is_swizzled ? reference::swizzled(in_use) : in_use;
  }
  batch.label +=
      " counts=" +
      to_string({counts.begin(), counts.begin() + std::min<int64_t>(std::ssize(counts), 8)});
  batch.operands.push_back(
      {"counts", Role::kInput, Array::of_bits(HQ_INT32, {counts.begin(), counts.end()})});
  return batch;
}

}  // namespace support
