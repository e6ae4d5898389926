#include "tests/support/patterns.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>
#include <vector>

#include "tests/reference/codec.h"
#include "tests/reference/dynamic.h"
#include "tests/reference/parallel.h"

namespace support {
namespace {

using reference::Codec;

constexpr int64_t kPool = 1 << 16;
constexpr float kInfinity = std::numeric_limits<float>::infinity();

// Each piece has its own generator, so that the cores do not change the result.
template <typename DrawBits>
Array drawn(hq_dtype dtype, const Shape& shape, uint64_t seed, const DrawBits& draw) {
  constexpr int64_t kPiece = 1 << 16;
  Array result(dtype, shape);
  const int64_t count = result.count();
  reference::parallel_for(reference::ceil_div(count, kPiece), kPiece, [&](int64_t piece) {
    Random random((seed << 32) + piece);
    const int64_t end = std::min(count, (piece + 1) * kPiece);
    for (int64_t i = piece * kPiece; i < end; i++) result.set_bits(i, draw(random));
  });
  return result;
}

Array drawn_values(hq_dtype dtype, const Shape& shape, uint64_t seed, const Draw& draw) {
  const Codec& codec = Codec::of(dtype);
  return drawn(dtype, shape, seed, [&](Random& random) { return codec.encode(draw(random)); });
}

// Elements are uniform within ±magnitude, but for the odd one out, if there is one.
struct Character {
  float magnitude;
  bool has_odd_one = false;
  uint32_t odd_one = 0;
};

Character character_of(int64_t place, hq_dtype dtype, Random& random) {
  const Codec& codec = Codec::of(dtype);
  const float smallest = codec.decode(1);
  const auto power_of_two = [&](int least, int most) {
    return std::ldexp(1.0F, least + static_cast<int>(random.below(most - least + 1)));
  };
  const float ordinary = power_of_two(-8, 8) * (1.5F + random.uniform() / 2);
  const float sign = random.below(2) == 0 ? 1.0F : -1.0F;
  const uint32_t infinity = codec.encode(sign * kInfinity);
  switch (place % kBlockCharacters) {
    case 1:
      return {ordinary, true, infinity + 1};  // the NaN that is nearest to a number
    case 2:
      return {smallest * power_of_two(0, 12)};
    case 4:
      return {codec.largest()};
    case 5:
      return {0};
    case 6:
      return {ordinary, true, infinity};
    case 8:  // where multipliers overflow and scales turn subnormal
      return {dtype == HQ_F16 ? power_of_two(-16, -10) : power_of_two(-128, -108)};
    case 9:
      return {power_of_two(std::ilogb(smallest), std::ilogb(codec.largest()))};
    case 10:  // the others reach down to the format's subnormals
      return {power_of_two(-20, 0), true, codec.encode(sign * ordinary * 64)};
    case 11:
      return {ordinary, true, codec.encode(sign * std::numeric_limits<float>::quiet_NaN())};
    case 12:
      return {ordinary};
    default:
      return {ordinary, true, codec.encode(sign * ordinary * 1.3F)};
  }
}

}  // namespace

float Random::normal() {
  const float radius = std::sqrt(-2 * std::log(std::max(std::fabs(uniform()), 1e-9F)));
  return radius * std::cos(std::numbers::pi_v<float> * uniform());
}

Array sampled(hq_dtype dtype, const Shape& shape, uint64_t seed, const Draw& draw) {
  const Array pool = drawn_values(dtype, {kPool}, seed, draw);
  return drawn(dtype, shape, seed + 1,
               [&](Random& random) { return pool.bits(random.below(kPool)); });
}

Array normal(hq_dtype dtype, const Shape& shape, uint64_t seed) {
  const auto make = reference::element_count(shape) <= kPool ? drawn_values : sampled;
  return make(dtype, shape, seed, &Random::normal);
}

Array normal_with_diagonal(hq_dtype dtype, int64_t size, float diagonal) {
  Array x = normal(dtype, {size, size});
  for (int64_t i = 0; i < size; i++) x.set_value(i * size + i, diagonal);
  return x;
}

Array random_bits(hq_dtype dtype, const Shape& shape, uint64_t seed) {
  return drawn(dtype, shape, seed,
               [](Random& random) { return static_cast<uint32_t>(random.bits()); });
}

Array mixed_blocks(hq_dtype dtype, const Shape& shape, hq_block block, uint64_t seed) {
  Array x(dtype, shape);
  const int64_t columns = x.columns();
  const int64_t width = block.columns == HQ_WHOLE_ROW ? columns : block.columns;
  const int64_t bands = reference::ceil_div(x.rows(), block.rows);
  reference::parallel_for(x.batches() * bands, block.rows * columns, [&](int64_t band) {
    Random random((seed << 32) + band);
    const int64_t top = band % bands * block.rows;
    const int64_t height = std::min<int64_t>(block.rows, x.rows() - top);
    for (int64_t left = 0; left < columns; left += width) {
      const int64_t first = (band / bands * x.rows() + top) * columns + left;
      const int64_t length = std::min(width, columns - left);
      const int64_t place = static_cast<int64_t>(seed) + band + 3 * (left / width);
      const Character character = character_of(place, dtype, random);
      std::vector<float> line(length);
      for (int64_t row = 0; row < height; row++) {
        for (float& value : line) value = character.magnitude * random.uniform();
        x.write(first + row * columns, line);
      }
      if (!character.has_odd_one) continue;
      // Kernels go wrong at a block's end more than anywhere.
      const auto pick = [&](int64_t size) {
        return random.below(3) == 0 ? size - 1 : random.below(size);
      };
      const int64_t row = pick(height);
      x.set_bits(first + row * columns + pick(length), character.odd_one);
    }
  });
  return x;
}

Array every_value(hq_dtype dtype) {
  const int64_t count = int64_t{1} << (8 * reference::element_bytes(dtype));
  Array result(dtype, {count});
  for (int64_t i = 0; i < count; i++) result.set_bits(i, static_cast<uint32_t>(i));
  return result;
}

Array every_maximum(hq_dtype dtype) {
  const uint32_t infinity = Codec::of(dtype).encode(kInfinity);
  std::vector<uint32_t> bits;
  if (dtype == HQ_F32) {
    // Sixteenths of a binade hold the thresholds 1, 1.5, 1.75 and 1.9375.
    Random random(0);
    for (uint32_t step = 0; step < infinity; step += 0x80000) {
      const auto between = static_cast<uint32_t>(random.below(0x80000));
      bits.insert(bits.end(), {step, step + 1, step + between, step + 0x7FFFF});
    }
    for (uint32_t tiny = 2; tiny < 256; tiny++) bits.push_back(tiny);
  } else {
    for (uint32_t value = 0; value < infinity; value++) bits.push_back(value);
  }
  return Array::of_bits(dtype, bits);
}

Array around_ties(hq_dtype dtype) {
  std::vector<float> values;
  for (const float tie : Codec::of(dtype).ties()) {
    for (const float value : {std::nextafter(tie, 0.0F), tie, std::nextafter(tie, kInfinity)}) {
      values.insert(values.end(), {value, -value});
    }
  }
  return Array::of_values(HQ_F32, values);
}

Array rows_near_ties(hq_dtype dtype, const hq_quantize_options& options) {
  const Codec& codec = Codec::of(dtype);
  const double scale_max = reference::scale_max(options);
  std::vector<float> ties = Codec::of(options.format).ties();
  std::erase_if(ties, [&](float tie) { return tie > scale_max; });
  const int64_t rows = dtype == HQ_F32 ? 1 << 14 : codec.encode(codec.largest());
  Array x(dtype, {rows, 128});
  Random random(options.format);
  for (int64_t row = 0; row < rows; row++) {
    const auto amax = static_cast<uint32_t>(1 + (dtype == HQ_F32 ? random.below(0x7F7FFFFF) : row));
    const double scale = codec.decode(amax) / scale_max;
    x.set_bits(row * 128, amax);
    for (size_t column = 1; column < 128; column++) {
      const double tie = ties[std::min(column, ties.size()) - 1];
      uint32_t bits = codec.encode(static_cast<float>(row % 2 == 0 ? tie * scale : -tie * scale));
      if (dtype == HQ_F32 && bits << 1 != 0) bits += static_cast<uint32_t>(random.below(3) - 1);
      x.set_bits(row * 128 + static_cast<int64_t>(column), bits);
    }
  }
  return x;
}

}  // namespace support
