#include "tests/reference/affine.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "tests/reference/parallel.h"

namespace reference {

AffineOutputs affine(const AffineInputs& in, const hq_per_channel_affine_options& options) {
  constexpr int64_t kPiece = 4096;
  const Shape& shape = in.x.shape();
  const int64_t axis = options.axis < 0 ? options.axis + std::ssize(shape) : options.axis;
  const int64_t inner = element_count(Shape(shape.begin() + axis + 1, shape.end()));
  const std::vector<float> scales = in.scale.values(0, shape[axis]);
  const std::vector<float> zero_points = in.zero_point.values(0, shape[axis]);
  const bool whole = in.zero_point.dtype() == HQ_INT32;
  const auto low = static_cast<float>(options.quant_min);
  const auto high = static_cast<float>(options.quant_max);

  const int64_t count = in.x.count();
  AffineOutputs out{Array(in.x.dtype(), shape), Array(in.x.dtype(), shape)};
  parallel_for(ceil_div(count, kPiece), kPiece, [&](int64_t piece) {
    const int64_t first = piece * kPiece;
    const int64_t length = std::min(kPiece, count - first);
    std::vector<float> values = in.x.values(first, length);
    std::vector<float> gradients = in.dy.values(first, length);
    for (int64_t i = 0; i < length; i++) {
      const int64_t channel = (first + i) / inner % shape[axis];
      const float zero_point = zero_points[channel];
      const float scaled = values[i] * (1 / scales[channel]);
      const float q = whole ? std::rint(scaled) + zero_point : std::rint(scaled + zero_point);
      values[i] = ((std::isnan(q) ? low : std::clamp(q, low, high)) - zero_point) * scales[channel];
      gradients[i] *= low <= q && q <= high ? 1.0F : 0.0F;
    }
    out.y.write(first, values);
    out.dx.write(first, gradients);
  });
  return out;
}

AffineOutputs affine(const AffineInputs& in, const hq_per_tensor_affine_options& options) {
  const Shape one_channel{1, in.x.count()};
  const AffineOutputs out =
      affine({in.x.reshaped(one_channel), in.dy, Array::of_values(HQ_F32, {options.scale}),
              Array::of_values(options.zero_point_dtype, {options.zero_point})},
             hq_per_channel_affine_options{0, options.quant_min, options.quant_max, 0, 0});
  return {out.y.reshaped(in.x.shape()), out.dx.reshaped(in.x.shape())};
}

}  // namespace reference
