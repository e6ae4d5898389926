#include "tests/reference/small_blocks.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <span>
#include <vector>

#include "tests/reference/codec.h"
#include "tests/reference/formats.h"
#include "tests/reference/parallel.h"

namespace reference {
namespace {

constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
constexpr float kLargest = std::numeric_limits<float>::max();

// The next three scale a block in place, ready for encoding, and return the bits of its scale.
// Every codec turns a NaN into the code that a spoiled block must have.
uint32_t spoil(std::span<float> values, uint32_t nan_scale) {
  std::ranges::fill(values, kNan);
  return nan_scale;
}

uint32_t scale_mx(std::span<float> values, hq_format format, hq_rule rule) {
  const float a = largest_magnitude(values);
  if (!std::isfinite(a)) return spoil(values, 255);
  const bool fp8 = format == HQ_MXFP8;
  uint32_t carry = 0;
  if (rule == HQ_RULE_CEIL) carry = fp8 ? 0x1FFFFF : 0x3FFFFF;
  if (rule == HQ_RULE_EVEN) carry = fp8 ? 0x80000 : 0x200000;
  const auto exponent = static_cast<int>((std::bit_cast<uint32_t>(a) + carry) >> 23);
  const int byte = std::max(exponent - (fp8 ? 8 : 2), 0);
  const float factor = std::ldexp(1.0F, 127 - byte);
  for (float& value : values) value *= factor;
  return byte;
}

float positive_or_nan(float g) { return g > 0 && std::isfinite(g) ? g : kNan; }

uint32_t scale_nvfp4(std::span<float> values, float g) {
  const Codec& e4m3 = Codec::of(HQ_E4M3);
  const float a = largest_magnitude(values);
  const uint32_t s = e4m3.encode(a * (g * (1.0F / 6)));
  const float factor = 1 / (e4m3.decode(s) * (1 / g));
  if (!std::isfinite(a) || std::isnan(factor)) return spoil(values, a == 0 ? 0 : 0x7F);
  for (float& value : values) value *= std::min(factor, kLargest);
  return s;
}

uint32_t scale_int4(std::span<float> values, hq_dtype dtype) {
  const float a = largest_magnitude(values);
  if (!std::isfinite(a)) {
    return spoil(values, dtype == HQ_F32 ? 0x7FC00000 : dtype == HQ_F16 ? 0x7E00 : 0x7FC0);
  }
  const Codec& codec = Codec::of(dtype);
  float s = codec.decode(codec.encode(a / 7.5F));
  if (s == 0) s = 1;
  for (float& value : values) value /= s;
  return codec.encode(s);
}

// Both count in numbers, of which 4-bit codes have two per byte.
void write_codes(Array& codes, int64_t first, std::span<const float> values) {
  if (numbers_per_element(codes.dtype()) == 1) return codes.write(first, values);
  const Codec& codec = Codec::of(codes.dtype());
  for (int64_t i = 0; i < std::ssize(values); i += 2) {
    codes.set_bits((first + i) / 2, codec.encode(values[i]) | codec.encode(values[i + 1]) << 4);
  }
}

void read_codes(const Array& codes, int64_t first, std::span<float> values) {
  if (numbers_per_element(codes.dtype()) == 1) return codes.read(first, values);
  const Codec& codec = Codec::of(codes.dtype());
  for (int64_t i = 0; i < std::ssize(values); i += 2) {
    const uint32_t pair = codes.bits((first + i) / 2);
    values[i] = codec.decode(pair % 16);
    values[i + 1] = codec.decode(pair / 16);
  }
}

// Calls visit(the block's index, the index of its first value, room for its values).
template <typename Visit>
void for_each_block(const Array& values, int64_t width, const Visit& visit) {
  const int64_t columns = values.columns();
  const int64_t across = ceil_div(columns, width);
  parallel_for(values.batches() * values.rows(), columns, [&](int64_t row) {
    std::array<float, 128> room;
    for (int64_t i = 0; i < across; i++) {
      visit(row * across + i, row * columns + i * width,
            std::span(room).first(std::min(width, columns - i * width)));
    }
  });
}

}  // namespace

float global_scale(const Array& x) {
  const float a = largest_magnitude(x.values(0, x.count()));
  return a == 0 || !std::isfinite(a) ? 1 : std::min(2688 / a, kLargest);
}

Quantized quantize_small_blocks(const Array& x, const hq_quantize_options& options,
                                float global_scale) {
  const hq_format format = options.format;
  const hq_block block = block_or_default(options.block, format);
  const hq_rule rule = rule_or_default(options.rule, format);
  const auto scale = [&](std::span<float> values) {
    if (format == HQ_NVFP4) return scale_nvfp4(values, positive_or_nan(global_scale));
    return format == HQ_INT4 ? scale_int4(values, x.dtype()) : scale_mx(values, format, rule);
  };

  Quantized out{Array(codes_dtype(format), codes_shape(x.shape(), format)),
                Array(scales_dtype(format, x.dtype()), plain_scale_shape(x.shape(), block))};
  for_each_block(x, block.columns, [&](int64_t index, int64_t first, std::span<float> values) {
    x.read(first, values);
    out.scales.set_bits(index, scale(values));
    write_codes(out.codes, first, values);
  });
  return out;
}

Array dequantize_small_blocks(const Quantized& in, const hq_dequantize_options& options,
                              float global_scale, hq_dtype dtype) {
  Shape shape = in.codes.shape();
  shape.back() *= numbers_per_element(in.codes.dtype());
  Array y(dtype, shape);
  const int64_t width = block_or_default(options.block, options.format).columns;
  for_each_block(y, width, [&](int64_t index, int64_t first, std::span<float> values) {
    float scale = in.scales.value(index);
    if (options.format == HQ_NVFP4) {
      scale = std::clamp(scale / positive_or_nan(global_scale), -kLargest, kLargest);
    }
    read_codes(in.codes, first, values);
    multiply_saturating(values, scale, dtype);
    y.write(first, values);
  });
  return y;
}

Array swizzled(const Array& scales, uint32_t fill) {
  const int64_t rows = round_up(scales.rows(), 128);
  const int64_t columns = round_up(scales.columns(), 4);
  const Array matrices = scales.shape().size() > 1 ? scales : scales.reshaped({1, scales.count()});
  const Array plain = matrices.padded(rows, columns, fill);
  Array result(scales.dtype(), plain.shape());
  const int64_t tiles = columns / 4;
  for (int64_t start = 0, count = plain.count(); start < count; start += rows * columns) {
    for (int64_t r = 0; r < rows; r++) {
      for (int64_t c = 0; c < columns; c++) {
        const int64_t to = (r / 128 * tiles + c / 4) * 512 + r % 32 * 16 + r % 128 / 32 * 4 + c % 4;
        result.set_bits(start + to, plain.bits(start + r * columns + c));
      }
    }
  }
  return result;
}

}  // namespace reference
