// Cases of the operators that are given their scales, with the reference's answers.
#pragma once

#include <halquant/halquant.h>

#include <array>
#include <vector>

#include "tests/reference/affine.h"
#include "tests/reference/qat.h"
#include "tests/reference/rms_norm.h"
#include "tests/support/case.h"

namespace support {

using reference::AffineInputs;
using reference::QatInputs;
using reference::RmsNormInputs;

using RmsNormOptions = hq_rms_norm_quant_options;
using PerChannelOptions = hq_per_channel_affine_options;
using PerTensorOptions = hq_per_tensor_affine_options;
using SymmetricOptions = hq_qat_symmetric_options;
using AsymmetricOptions = hq_qat_asymmetric_options;

// A case whose call can be repeated with other options.
template <typename Options>
struct CaseWith : Case {
  using Function = hq_status (*)(const hq_context*, const Tensors&, const Options*);

  // Passes on the very pointer that it is given.
  Call call_with(const Options* given) const {
    return [given, run = function](const hq_context* context, const Tensors& tensors) {
      return run(context, tensors, given);
    };
  }

  Options options;
  Function function;
};

template <typename Options>
using Passes = std::array<CaseWith<Options>, 2>;
inline constexpr size_t kForward = 0;
inline constexpr size_t kBackward = 1;

RmsNormOptions rms_norm_options(float epsilon = 1e-6F);
PerChannelOptions per_channel_options(int32_t axis, int64_t quant_min = -128,
                                      int64_t quant_max = 127);
PerTensorOptions per_tensor_options(float scale, float zero_point, hq_dtype zero_point_dtype,
                                    int64_t quant_min = -128, int64_t quant_max = 127);
SymmetricOptions symmetric_options(int bits = 8, float eps = 1e-4F);
AsymmetricOptions asymmetric_options(int64_t group_size, int32_t bit = 4, float eps = 1e-4F);

CaseWith<RmsNormOptions> rms_norm_case(const RmsNormInputs& in, hq_dtype format,
                                       const RmsNormOptions& options = rms_norm_options());
Passes<PerChannelOptions> affine_cases(const AffineInputs& in, const PerChannelOptions& options);
Passes<PerTensorOptions> affine_cases(const AffineInputs& in, const PerTensorOptions& options);
Passes<SymmetricOptions> qat_per_channel_cases(const QatInputs& in,
                                               const SymmetricOptions& options);
Passes<SymmetricOptions> qat_per_tensor_cases(const QatInputs& in, const SymmetricOptions& options);
Passes<AsymmetricOptions> qat_per_group_cases(const QatInputs& in,
                                              const AsymmetricOptions& options);

// Each operator and direction on x, which QAT takes as one matrix. The first operand is always x,
// and the options depend on its shape alone.
std::vector<Case> static_operators_on(const Array& x, uint64_t seed = 0);

// These, every_dynamic_operator() and serving_operators(), on normal data.
std::vector<Case> every_operator(hq_dtype dtype, const Shape& shape, uint64_t seed = 0);

}  // namespace support
