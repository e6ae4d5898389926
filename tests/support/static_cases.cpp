#include "tests/support/static_cases.h"

#include <algorithm>
#include <string>
#include <utility>

#include "tests/support/dynamic_cases.h"
#include "tests/support/join.h"
#include "tests/support/patterns.h"
#include "tests/support/producer_cases.h"
#include "tests/support/static_inputs.h"

namespace support {
namespace {

using reference::QatOutputs;
using Operands = std::vector<Operand>;

template <typename Options>
using Function = CaseWith<Options>::Function;

template <typename Options>
CaseWith<Options> case_with(const std::string& label, const Options& options,
                            Function<Options> function, Operands operands) {
  const Call call = [=](const hq_context* context, const Tensors& tensors) {
    return function(context, tensors, &options);
  };
  return {{label, call, std::move(operands)}, options, function};
}

// Both passes take `inputs`, and the backward one has `gradients` in place of y.
template <typename Options>
Passes<Options> passes(const std::string& label, const Options& options, Function<Options> forward,
                       Function<Options> backward, Operands inputs, const Array& y,
                       Operands gradients) {
  gradients.insert(gradients.begin(), inputs.begin(), inputs.end());
  inputs.push_back({"y", Role::kOutputAnyNan, y});
  return {case_with(label, options, forward, inputs),
          case_with("backward " + label, options, backward, gradients)};
}

template <typename Options>
Passes<Options> affine_passes(const std::string& label, const AffineInputs& in,
                              const Options& options, Operands inputs, Function<Options> forward,
                              Function<Options> backward) {
  const reference::AffineOutputs out = reference::affine(in, options);
  inputs.insert(inputs.begin(), {"x", Role::kInput, in.x});
  return passes(join(label, " range=", options.quant_min, "..", options.quant_max), options,
                forward, backward, inputs, out.y,
                {{"dy", Role::kInput, in.dy}, {"dx", Role::kOutputAnyNan, out.dx}});
}

Operands qat_inputs(const QatInputs& in) {
  return {{"weight", Role::kInput, in.weight}, {"scale", Role::kInput, in.scale}};
}

Operands qat_gradients(const QatInputs& in, const QatOutputs& out) {
  return {{"g", Role::kInput, in.g},
          {"dw", Role::kOutputAnyNan, out.dw},
          {"dscale", Role::kOutputAnyNan, out.dscale}};
}

Operands with(Operands operands, const Operand& another) {
  operands.push_back(another);
  return operands;
}

std::string symmetric_label(const char* name, const SymmetricOptions& options) {
  return join(name, " eps=", options.eps, " range=", options.min_v, "..", options.max_v);
}

}  // namespace

RmsNormOptions rms_norm_options(float epsilon) { return {sizeof(RmsNormOptions), epsilon, 0}; }

PerChannelOptions per_channel_options(int32_t axis, int64_t quant_min, int64_t quant_max) {
  return {sizeof(PerChannelOptions), quant_min, quant_max, axis, 0};
}

PerTensorOptions per_tensor_options(float scale, float zero_point, hq_dtype zero_point_dtype,
                                    int64_t quant_min, int64_t quant_max) {
  return {sizeof(PerTensorOptions), quant_min, quant_max, scale, zero_point, zero_point_dtype, 0};
}

SymmetricOptions symmetric_options(int bits, float eps) {
  const auto levels = static_cast<float>(1 << (bits - 1));
  return {sizeof(SymmetricOptions), eps, -levels, levels - 1, 0};
}

AsymmetricOptions asymmetric_options(int64_t group_size, int32_t bit, float eps) {
  return {sizeof(AsymmetricOptions), group_size, bit, eps, 0.99F, 0};
}

CaseWith<RmsNormOptions> rms_norm_case(const RmsNormInputs& in, hq_dtype format,
                                       const RmsNormOptions& options) {
  const Operands operands{
      {"x", Role::kInput, in.x},
      {"gamma", Role::kInput, in.gamma},
      {"scale", Role::kInput, in.scale},
      {"offset", Role::kInput, in.offset},
      {"codes", Role::kOutput, reference::rms_norm_quant(in, options.epsilon, format)}};
  return case_with(
      join("rms_norm_quant epsilon=", options.epsilon), options,
      [](auto* context, auto& tensor, auto* given) {
        return hq_rms_norm_quant(context, tensor("x"), tensor("gamma"), tensor("beta"),
                                 tensor("scale"), tensor("offset"), given, tensor("codes"));
      },
      in.beta ? with(operands, {"beta", Role::kInput, *in.beta}) : operands);
}

Passes<PerChannelOptions> affine_cases(const AffineInputs& in, const PerChannelOptions& options) {
  return affine_passes(
      join("per_channel_affine axis=", options.axis), in, options,
      {{"scale", Role::kInput, in.scale}, {"zero_point", Role::kInput, in.zero_point}},
      [](auto* context, auto& tensor, auto* given) {
        return hq_fake_quantize_per_channel_affine(context, tensor("x"), tensor("scale"),
                                                   tensor("zero_point"), given, tensor("y"));
      },
      [](auto* context, auto& tensor, auto* given) {
        return hq_fake_quantize_per_channel_affine_backward(context, tensor("dy"), tensor("x"),
                                                            tensor("scale"), tensor("zero_point"),
                                                            given, tensor("dx"));
      });
}

Passes<PerTensorOptions> affine_cases(const AffineInputs& in, const PerTensorOptions& options) {
  return affine_passes(
      join("per_tensor_affine scale=", options.scale, " zero_point=", options.zero_point, " in ",
           hq_dtype_name(options.zero_point_dtype)),
      in, options, {},
      [](auto* context, auto& tensor, auto* given) {
        return hq_fake_quantize_per_tensor_affine(context, tensor("x"), given, tensor("y"));
      },
      [](auto* context, auto& tensor, auto* given) {
        return hq_fake_quantize_per_tensor_affine_backward(context, tensor("dy"), tensor("x"),
                                                           given, tensor("dx"));
      });
}

Passes<SymmetricOptions> qat_per_channel_cases(const QatInputs& in,
                                               const SymmetricOptions& options) {
  const QatOutputs out = reference::qat_per_channel(in, options);
  return passes(
      symmetric_label("qat_symmetric_per_channel", options), options,
      [](auto* context, auto& tensor, auto* given) {
        return hq_qat_symmetric_per_channel(context, tensor("weight"), tensor("scale"), given,
                                            tensor("y"));
      },
      [](auto* context, auto& tensor, auto* given) {
        return hq_qat_symmetric_per_channel_backward(context, tensor("g"), tensor("weight"),
                                                     tensor("scale"), given, tensor("dw"),
                                                     tensor("dscale"));
      },
      qat_inputs(in), out.y, qat_gradients(in, out));
}

Passes<SymmetricOptions> qat_per_tensor_cases(const QatInputs& in,
                                              const SymmetricOptions& options) {
  const QatOutputs out = reference::qat_per_tensor(in, options);
  const Array workspace(HQ_F32, {reference::ceil_div(in.weight.count(), reference::kTermsAPiece)});
  return passes(
      symmetric_label("qat_symmetric_per_tensor", options), options,
      [](auto* context, auto& tensor, auto* given) {
        return hq_qat_symmetric_per_tensor(context, tensor("weight"), tensor("scale"), given,
                                           tensor("y"));
      },
      [](auto* context, auto& tensor, auto* given) {
        return hq_qat_symmetric_per_tensor_backward(context, tensor("g"), tensor("weight"),
                                                    tensor("scale"), given, tensor("dw"),
                                                    tensor("dscale"), tensor("workspace"));
      },
      qat_inputs(in), out.y,
      with(qat_gradients(in, out), {"workspace", Role::kScratch, workspace}));
}

Passes<AsymmetricOptions> qat_per_group_cases(const QatInputs& in,
                                              const AsymmetricOptions& options) {
  const QatOutputs out = reference::qat_per_group(in, options);
  return passes(
      join("qat_asymmetric_per_group group_size=", options.group_size, " bit=", options.bit,
           " eps=", options.eps, " clip_val=", options.clip_val),
      options,
      [](auto* context, auto& tensor, auto* given) {
        return hq_qat_asymmetric_per_group(context, tensor("weight"), tensor("scale"),
                                           tensor("offset"), given, tensor("y"));
      },
      [](auto* context, auto& tensor, auto* given) {
        return hq_qat_asymmetric_per_group_backward(
            context, tensor("g"), tensor("weight"), tensor("scale"), tensor("offset"), given,
            tensor("dw"), tensor("dscale"), tensor("doffset"));
      },
      with(qat_inputs(in), {"offset", Role::kInput, in.offset}), out.y,
      with(qat_gradients(in, out), {"doffset", Role::kOutputAnyNan, out.doffset}));
}

std::vector<Case> static_operators_on(const Array& x, uint64_t seed) {
  const hq_dtype dtype = x.dtype();
  RmsNormInputs norm = rms_norm_inputs(x, {dtype, HQ_F32, HQ_F32, dtype}, seed);
  norm.gamma = norm.gamma.reshaped({1, x.columns()});
  if (norm.beta) norm.beta = norm.beta->reshaped({1, x.columns()});
  std::vector<Case> cases{rms_norm_case(norm, HQ_E4M3)};
  const auto add = [&](const auto& both) { cases.insert(cases.end(), both.begin(), both.end()); };

  for (const PerChannelOptions& options : {per_channel_options(0), per_channel_options(-1)}) {
    add(affine_cases(affine_inputs(x, options, HQ_INT32, seed), options));
  }
  add(affine_cases({x, gradient_for(x, seed)}, per_tensor_options(0.013F, 2.25F, HQ_F32)));

  const Array weight = x.reshaped({x.batches() * x.rows(), x.columns()});
  const SymmetricOptions symmetric = symmetric_options(4, 0);
  add(qat_per_channel_cases(per_channel_inputs(weight, symmetric, dtype, seed), symmetric));
  add(qat_per_tensor_cases(per_tensor_inputs(weight, 0.3F, HQ_F32, seed), symmetric));
  int64_t group_size = 128;
  while (x.columns() % group_size != 0) group_size--;
  const AsymmetricOptions asymmetric = asymmetric_options(group_size, 3, 0);
  add(qat_per_group_cases(per_group_inputs(weight, asymmetric, HQ_F32, dtype, seed), asymmetric));
  return cases;
}

std::vector<Case> every_operator(hq_dtype dtype, const Shape& shape, uint64_t seed) {
  std::vector<Case> cases = every_dynamic_operator(dtype, shape, seed);
  std::ranges::move(static_operators_on(normal(dtype, shape, seed), seed),
                    std::back_inserter(cases));
  std::ranges::move(serving_operators(dtype, shape, seed), std::back_inserter(cases));
  return cases;
}

}  // namespace support
