// Seeded scales, offsets and gradients to go with a given tensor, and tensors that lie on ties.
#pragma once

#include <halquant/halquant.h>

#include <functional>

#include "tests/support/static_cases.h"

namespace support {

inline constexpr hq_dtype kZeroPointTypes[] = {HQ_INT32, HQ_F32, HQ_F16};

// Standard normal, and independent of a normal x of the same seed.
Array gradient_for(const Array& x, uint64_t seed = 0);

// Normal, but one element in 16 has any bits at all, or is a zero or an infinity.
Array normal_with_extremes(hq_dtype dtype, const Shape& shape, uint64_t seed = 0);

// Zeros, subnormals, the largest values, infinities, NaN and a few ordinary values, in both signs.
Array extremes(hq_dtype dtype);

// A matrix in which each of the `rows` rows is `row`.
Array repeated(const Array& row, int64_t rows);

struct RmsNormDtypes {
  hq_dtype gamma;
  hq_dtype beta;  // 0 for none
  hq_dtype scale;
  hq_dtype offset;
};

RmsNormInputs rms_norm_inputs(const Array& x, const RmsNormDtypes& dtypes, uint64_t seed = 0);

// Scales under which part of a normal x clamps. Half are powers of two, which make ties.
AffineInputs affine_inputs(const Array& x, const PerChannelOptions& options,
                           hq_dtype zero_point_dtype, uint64_t seed = 0);

// Scales under which part of each row or group clamps, whatever its magnitude. Some are not live.
QatInputs per_channel_inputs(const Array& weight, const SymmetricOptions& options,
                             hq_dtype scale_dtype, uint64_t seed = 0);
QatInputs per_group_inputs(const Array& weight, const AsymmetricOptions& options,
                           hq_dtype scale_dtype, hq_dtype offset_dtype, uint64_t seed = 0);

QatInputs per_tensor_inputs(const Array& weight, float scale, hq_dtype scale_dtype,
                            uint64_t seed = 0);

// Each element is the nearest value to aim(index), or one of that value's two neighbours.
Array around(hq_dtype dtype, const Shape& shape, const std::function<double(int64_t)>& aim);

// An f32 gamma that takes the first row to the ties of the format, where the last bit of a sum, a
// root or a quotient decides the code.
Array gamma_near_ties(const RmsNormInputs& in, float epsilon, hq_dtype format);

}  // namespace support
