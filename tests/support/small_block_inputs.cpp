#include "tests/support/small_block_inputs.h"

#include <algorithm>
#include <cmath>

#include "tests/reference/codec.h"
#include "tests/support/patterns.h"

namespace support {
namespace {

using reference::Codec;
using reference::Quantized;

// `bits` gets a leader at the start of each block.
void add_under(uint32_t leader, uint32_t value, int64_t width, std::vector<uint32_t>& bits) {
  if (std::ssize(bits) % width == 0) bits.push_back(leader);
  bits.push_back(value);
}

}  // namespace

Quantized random_small_blocks(const hq_quantize_options& options, const Shape& shape,
                              hq_dtype int4_scales, uint64_t seed) {
  const hq_format format = options.format;
  return {random_bits(reference::codes_dtype(format), reference::codes_shape(shape, format), seed),
          random_bits(reference::scales_dtype(format, int4_scales),
                      reference::plain_scale_shape(shape, options.block), seed + 1)};
}

Quantized every_code_under(const Array& scales, const hq_quantize_options& options) {
  const hq_dtype dtype = reference::codes_dtype(options.format);
  const int64_t across = 256 * reference::numbers_per_element(dtype) / options.block.columns;
  const int64_t rows = scales.count();
  Quantized in{Array(dtype, {rows, 256}), Array(scales.dtype(), {rows, across})};
  for (int64_t i = 0; i < rows * 256; i++) in.codes.set_bits(i, i % 256);
  for (int64_t i = 0; i < rows * across; i++) in.scales.set_bits(i, scales.bits(i / across));
  return in;
}

Array blocks_near_ties(const Array& maxima, const hq_quantize_options& options,
                       float global_scale) {
  const int64_t rows = maxima.count();
  const int64_t width = options.block.columns;
  const Codec& codec = Codec::of(maxima.dtype());
  const std::vector<float> ties = Codec::of(reference::codes_dtype(options.format)).ties();
  const Array leaders = maxima.reshaped({rows, 1}).padded(rows, 2, 0);
  const Array scales = reference::quantize_small_blocks(leaders, options, global_scale).scales;
  const uint32_t sign_bit = codec.encode(-0.0F);

  Array x(maxima.dtype(), {rows, width});
  Random random(options.format);
  for (int64_t row = 0; row < rows; row++) {
    const double scale = scales.value(row) / (options.format == HQ_NVFP4 ? global_scale : 1.0);
    const int64_t maximum = maxima.bits(row);
    const int64_t place = random.below(width);
    for (int64_t i = 0; i < width; i++) {
      const double tie = ties[(row * width + i) % ties.size()];
      const int64_t near = codec.encode(static_cast<float>(tie * scale)) + random.below(3) - 1;
      const int64_t bits = i == place ? maximum : std::clamp<int64_t>(near, 0, maximum);
      x.set_bits(row * width + i, static_cast<uint32_t>(bits + sign_bit * random.below(2)));
    }
  }
  return x;
}

Array blocks_under(float maximum, const Array& values, int64_t width) {
  const Codec& codec = Codec::of(values.dtype());
  const uint32_t leader = codec.encode(maximum);
  std::vector<uint32_t> bits;
  for (int64_t i = 0, count = values.count(); i < count; i++) {
    if (std::fabs(codec.decode(values.bits(i))) <= codec.decode(leader)) {
      add_under(leader, values.bits(i), width, bits);
    }
  }
  return in_blocks(Array::of_bits(values.dtype(), bits), width);
}

Array blocks_under_each_exponent(hq_dtype dtype, int64_t binades, int64_t width) {
  const int64_t binade = dtype == HQ_F16 ? 1024 : 128;
  const int64_t infinity = Codec::of(dtype).encode(INFINITY);
  std::vector<uint32_t> bits;
  for (int64_t end = binade; end <= infinity; end += binade) {
    for (int64_t value = std::max<int64_t>(end - (binades + 1) * binade, 0); value < end; value++) {
      for (const int64_t sign : {0, 0x8000}) add_under(end - 1, value + sign, width, bits);
    }
    bits.resize(reference::round_up(std::ssize(bits), width));
  }
  return in_blocks(Array::of_bits(dtype, bits), width);
}

Array in_blocks(const Array& values, int64_t width) {
  const int64_t rows = reference::ceil_div(values.count(), width);
  return values.reshaped({1, values.count()}).padded(1, rows * width, 0).reshaped({rows, width});
}

Array packed(hq_dtype dtype, const std::vector<uint32_t>& codes) {
  Array pairs(dtype, {std::ssize(codes) / 2});
  for (int64_t i = 0; i < pairs.count(); i++) {
    pairs.set_bits(i, codes[2 * i] + 16 * codes[2 * i + 1]);
  }
  return pairs;
}

}  // namespace support
