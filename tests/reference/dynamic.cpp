#include "tests/reference/dynamic.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <span>
#include <vector>

#include "tests/reference/codec.h"
#include "tests/reference/formats.h"
#include "tests/reference/parallel.h"

namespace reference {
namespace {

constexpr auto kNanScale = std::bit_cast<float>(0x7FC00000);
constexpr uint32_t kUe8m0One = 127;

struct Scaling {
  float factor;  // what x is divided or multiplied by
  float stored;
};

Scaling scaling_for(float amax, const hq_quantize_options& options) {
  if (!std::isfinite(amax)) return {kNanScale, kNanScale};
  const float a = std::max(amax, options.amax_floor);
  if (options.rule == HQ_RULE_DIVIDE) {
    const float s = a / scale_max(options);
    return s == 0 ? Scaling{1, 1} : Scaling{s, s};
  }
  float m = a == 0 ? 1 : scale_max(options) / a;
  if (std::isinf(m)) m = 0x1.FEp127F;
  if (options.rule == HQ_RULE_POW2) m = std::ldexp(1.0F, std::ilogb(m));
  return {m, 1 / m};
}

// Scales a block's values in place, ready for encoding, and returns the scale to store.
float scale_block(std::span<float> values, const hq_quantize_options& options) {
  const Scaling scaling = scaling_for(largest_magnitude(values), options);
  const bool divide = options.rule == HQ_RULE_DIVIDE;
  for (float& value : values) value = divide ? value / scaling.factor : value * scaling.factor;
  return scaling.stored;
}

float scale_of(const Quantized& in, hq_block block, int64_t batch, int64_t row, int64_t column) {
  const Array& scales = in.scales;
  if (block.rows == HQ_ALL_ROWS) return scales.value(0);
  if (block.columns == HQ_WHOLE_ROW) return scales.value(batch * in.codes.rows() + row);
  const int64_t first = (batch * scales.rows() + row / block.rows) * scales.columns();
  const int64_t index = column / block.columns;
  if (scales.dtype() == HQ_F32) return scales.value(first + index);
  const auto byte = static_cast<int>((scales.bits(first + index / 4) >> (8 * (index % 4))) & 0xFF);
  return byte == 255 ? kNanScale : std::ldexp(1.0F, byte - 127);
}

// One row of words for each of `rows` rows of x.
Array packed_ue8m0(const Array& scales, int64_t rows, hq_block block) {
  const int64_t blocks = scales.columns();
  Array words(HQ_INT32, {rows, ceil_div(blocks, 4)});
  for (int64_t row = 0; row < rows; row++) {
    for (int64_t word = 0; word < words.columns(); word++) {
      uint32_t bits = 0;
      for (int64_t byte = 0; byte < 4; byte++) {
        const int64_t index = word * 4 + byte;
        const uint32_t exponent =
            index < blocks ? scales.bits(row / block.rows * blocks + index) >> 23 : kUe8m0One;
        bits |= exponent << (8 * byte);
      }
      words.set_bits(row * words.columns() + word, bits);
    }
  }
  return words;
}

hq_quantize_options options_for(hq_dtype format, hq_block block, hq_rule rule, float amax_floor) {
  hq_quantize_options options{};
  options.format = format;
  options.block = block;
  options.rule = rule;
  options.amax_floor = amax_floor;
  return options;
}

}  // namespace

float scale_max(const hq_quantize_options& options) {
  if (options.scale_max != 0) return options.scale_max;
  return options.format == HQ_HIF8 ? 15 : Codec::of(options.format).largest();
}

float largest_magnitude(std::span<const float> values) {
  float amax = 0;
  for (const float value : values) {
    if (std::isnan(value) || std::fabs(value) > amax) amax = std::fabs(value);
  }
  return amax;
}

void multiply_saturating(std::span<float> values, float scale, hq_dtype dtype) {
  const float largest = Codec::of(dtype).largest();
  for (float& value : values) {
    const bool saturates = std::isfinite(value) && std::isfinite(scale);
    value = saturates ? std::clamp(value * scale, -largest, largest) : value * scale;
  }
}

Shape codes_shape(Shape shape, hq_format format) {
  if (!shape.empty()) shape.back() /= numbers_per_element(codes_dtype(format));
  return shape;
}

Shape plain_scale_shape(const Shape& shape, hq_block block) {
  if (block.rows == HQ_ALL_ROWS) return {1};
  if (block.columns == HQ_WHOLE_ROW) return {shape.begin(), shape.end() - 1};
  Shape result = shape;
  result.back() = ceil_div(result.back(), block.columns);
  if (block.rows > 1) result.end()[-2] = ceil_div(result.end()[-2], block.rows);
  return result;
}

Array encode(const Array& x, hq_dtype format) {
  return Array::of_values(format, x.values(0, x.count())).reshaped(x.shape());
}

Quantized quantize(const Array& x, hq_quantize_options options) {
  options.block = block_or_default(options.block, options.format);
  options.rule = rule_or_default(options.rule, options.format);
  if (options.block.rows == HQ_ALL_ROWS) {
    options.block.rows = 1;
    const Quantized row = quantize(x.reshaped({1, x.count()}), options);
    return {row.codes.reshaped(x.shape()), row.scales};
  }
  const int64_t rows = x.rows();
  const int64_t columns = x.columns();
  const bool whole_row = options.block.columns == HQ_WHOLE_ROW;
  const int64_t height = options.block.rows;
  const int64_t width = whole_row ? columns : options.block.columns;
  const int64_t blocks_down = ceil_div(rows, height);
  const int64_t blocks_across = whole_row ? 1 : ceil_div(columns, width);

  Quantized out{Array(options.format, x.shape()),
                Array(HQ_F32, plain_scale_shape(x.shape(), options.block))};
  parallel_for(x.batches() * blocks_down, height * columns, [&](int64_t band) {
    const int64_t batch = band / blocks_down;
    const int64_t row = band % blocks_down * height;
    const int64_t block_rows = std::min(height, rows - row);
    thread_local std::vector<float> values;
    for (int64_t across = 0; across < blocks_across; across++) {
      const int64_t first = (batch * rows + row) * columns + across * width;
      const int64_t length = std::min(width, columns - across * width);
      values.resize(block_rows * length);
      const auto line = [&](int64_t i) { return std::span(values).subspan(i * length, length); };
      for (int64_t i = 0; i < block_rows; i++) x.read(first + i * columns, line(i));
      out.scales.set_value(band * blocks_across + across, scale_block(values, options));
      for (int64_t i = 0; i < block_rows; i++) out.codes.write(first + i * columns, line(i));
    }
  });
  return out;
}

Quantized quantize_by_given_scale(const Array& x, float scale, hq_dtype format) {
  std::vector<float> values = x.values(0, x.count());
  for (float& value : values) value /= scale;
  return {Array::of_values(format, values).reshaped(x.shape()),
          Array::of_values(HQ_F32, {std::isnan(scale) ? kNanScale : scale})};
}

Array dequantize(const Quantized& in, hq_block block, hq_dtype dtype) {
  const int64_t rows = in.codes.rows();
  const int64_t columns = in.codes.columns();
  const int64_t width = block.columns == HQ_WHOLE_ROW ? columns : block.columns;
  Array y(dtype, in.codes.shape());
  parallel_for(in.codes.batches() * rows, columns, [&](int64_t line) {
    thread_local std::vector<float> values;
    for (int64_t column = 0; column < columns; column += width) {
      const float scale = scale_of(in, block, line / rows, line % rows, column);
      values.resize(std::min(width, columns - column));
      in.codes.read(line * columns + column, values);
      multiply_saturating(values, scale, dtype);
      y.write(line * columns + column, values);
    }
  });
  return y;
}

Quantized fp8_quant(const Array& x) {
  return quantize(x, options_for(HQ_E4M3, {1, HQ_WHOLE_ROW}, HQ_RULE_DIVIDE, 1e-4F));
}

Quantized blockwise_quantize(const Array& x, const hq_fp8_quant_blockwise_options& options) {
  const bool pow2 = options.using_pow2_scale != 0 || options.using_ue8m0_scale != 0;
  return quantize(x, options_for(options.output_type, options.quant_method,
                                 pow2 ? HQ_RULE_POW2 : HQ_RULE_MULTIPLY, options.epsilon));
}

Array blockwise_scales(const Quantized& plain, const hq_fp8_quant_blockwise_options& options) {
  const bool packed = options.using_ue8m0_scale != 0;
  Array scales =
      packed ? packed_ue8m0(plain.scales, plain.codes.rows(), options.quant_method) : plain.scales;
  if (options.output_scale_transpose == 0) return scales;
  if (packed || options.quant_method.rows == 1) {
    scales = scales.padded(round_up(scales.rows(), 4), scales.columns(),
                           packed ? kUe8m0One * 0x01010101 : kScaleOne);
  }
  return scales.transposed();
}

}  // namespace reference
