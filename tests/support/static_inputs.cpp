#include "tests/support/static_inputs.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "tests/reference/codec.h"
#include "tests/support/patterns.h"

namespace support {
namespace {

using Limits = std::numeric_limits<float>;
using reference::Codec;

float between(float least, float most, Random& random) {
  return least + (most - least) * (random.uniform() + 1) / 2;
}

// The largest finite magnitude among the first few elements of a block.
float size_of_block(const Array& weight, int64_t block, int64_t length) {
  float size = 0;
  for (const float value : weight.values(block * length, std::min<int64_t>(length, 8))) {
    if (std::isfinite(value)) size = std::max(size, std::fabs(value));
  }
  return size;
}

// For `count` blocks of neighbouring weights, which are to span about `levels` on either side of 0.
Array learned_scales(const Array& weight, int64_t count, float levels, float eps, hq_dtype dtype,
                     Random& random) {
  const float not_live[] = {0, -1, eps, Limits::quiet_NaN()};
  Array scales(dtype, {count, 1});
  for (int64_t block = 0; block < count; block++) {
    const float size = size_of_block(weight, block, weight.count() / count);
    const float scale = size / levels * between(0.5F, 1.1F, random);
    scales.set_value(block, random.below(12) == 0 ? not_live[random.below(4)] : scale);
  }
  return scales;
}

}  // namespace

Array gradient_for(const Array& x, uint64_t seed) {
  return normal(x.dtype(), x.shape(), seed + 1000003);
}

Array extremes(hq_dtype dtype) {
  const Codec& codec = Codec::of(dtype);
  std::vector<float> values;
  for (const float value : {0.0F, codec.decode(1), Limits::min(), 1e-4F, 0.5F, 1.0F, 3.3F, 0x1p23F,
                            0x1p31F, codec.largest(), Limits::infinity(), Limits::quiet_NaN()}) {
    values.insert(values.end(), {value, -value});
  }
  return Array::of_values(dtype, values);
}

Array normal_with_extremes(hq_dtype dtype, const Shape& shape, uint64_t seed) {
  const Array odd_ones = extremes(dtype);
  Array x = normal(dtype, shape, seed);
  Random random(seed);
  for (int64_t i = random.below(16), count = x.count(); i < count; i += 1 + random.below(31)) {
    x.set_bits(i, random.below(2) == 0 ? static_cast<uint32_t>(random.bits())
                                       : odd_ones.bits(random.below(odd_ones.count())));
  }
  return x;
}

Array repeated(const Array& row, int64_t rows) {
  const int64_t columns = row.count();
  Array matrix(row.dtype(), {rows, columns});
  for (int64_t i = 0; i < rows * columns; i++) matrix.set_bits(i, row.bits(i % columns));
  return matrix;
}

RmsNormInputs rms_norm_inputs(const Array& x, const RmsNormDtypes& dtypes, uint64_t seed) {
  Random random(seed);
  RmsNormInputs in{x, normal(dtypes.gamma, {x.columns()}, seed + 101), std::nullopt,
                   Array::of_values(dtypes.scale, {between(0.02F, 0.1F, random)}),
                   Array::of_values(dtypes.offset, {between(-5, 5, random)})};
  if (dtypes.beta != 0) in.beta = normal(dtypes.beta, {x.columns()}, seed + 202);
  return in;
}

AffineInputs affine_inputs(const Array& x, const PerChannelOptions& options,
                           hq_dtype zero_point_dtype, uint64_t seed) {
  const int64_t channels =
      x.shape()[(options.axis + std::ssize(x.shape())) % std::ssize(x.shape())];
  const auto low = static_cast<float>(options.quant_min);
  const auto high = static_cast<float>(options.quant_max);
  AffineInputs in{x, gradient_for(x, seed), Array(HQ_F32, {channels}),
                  Array(zero_point_dtype, {channels})};
  Random random(seed);
  for (int64_t channel = 0; channel < channels; channel++) {
    const float scale = between(2, 8, random) / (high - low + 1);
    in.scale.set_value(channel, random.below(2) == 0 ? scale : std::exp2(std::logb(scale)));
    in.zero_point.set_value(channel, between(low, high, random));
  }
  return in;
}

QatInputs per_channel_inputs(const Array& weight, const SymmetricOptions& options,
                             hq_dtype scale_dtype, uint64_t seed) {
  Random random(seed);
  const float levels = (options.max_v - options.min_v + 1) / 2;
  return {weight, gradient_for(weight, seed),
          learned_scales(weight, weight.rows(), levels, options.eps, scale_dtype, random)};
}

QatInputs per_group_inputs(const Array& weight, const AsymmetricOptions& options,
                           hq_dtype scale_dtype, hq_dtype offset_dtype, uint64_t seed) {
  Random random(seed);
  const int64_t groups = weight.count() / options.group_size;
  Array offset(offset_dtype, {groups, 1});
  for (int64_t group = 0; group < groups; group++) {
    offset.set_value(group,
                     size_of_block(weight, group, options.group_size) / 4 * random.uniform());
  }
  const float levels = std::ldexp(1.0F, options.bit - 1);
  return {weight, gradient_for(weight, seed),
          learned_scales(weight, groups, levels, options.eps, scale_dtype, random), offset};
}

QatInputs per_tensor_inputs(const Array& weight, float scale, hq_dtype scale_dtype, uint64_t seed) {
  return {weight, gradient_for(weight, seed), Array::filled(scale_dtype, {1, 1}, scale)};
}

Array around(hq_dtype dtype, const Shape& shape, const std::function<double(int64_t)>& aim) {
  Array result(dtype, shape);
  Random random(result.count());
  for (int64_t i = 0, count = result.count(); i < count; i++) {
    result.set_value(i, static_cast<float>(aim(i)));
    if (result.value(i) == 0) continue;
    result.set_bits(i, result.bits(i) + static_cast<uint32_t>(random.below(3) - 1));
  }
  return result;
}

Array gamma_near_ties(const RmsNormInputs& in, float epsilon, hq_dtype format) {
  const std::vector<float> row = in.x.values(0, in.x.columns());
  const float rstd = reference::inverse_rms(row, epsilon);
  std::vector<float> ties = Codec::of(format).ties();
  std::erase_if(ties, [](float tie) { return tie < 2 || tie > 127; });
  Random random(row.size());
  return around(HQ_F32, {in.x.columns()}, [&](int64_t i) {
    const double tie = ties[random.below(std::ssize(ties))];
    const double shifted = ((i % 2 == 0 ? tie : -tie) - in.offset.value(0)) * in.scale.value(0);
    return (shifted - (in.beta ? in.beta->value(i) : 0)) / (row[i] * rstd);
  });
}

}  // namespace support
