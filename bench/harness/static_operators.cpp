// The operators that are given their scales: QAT, affine fake quantization and RMSNorm.
#include <utility>

#include "bench/harness/operators.h"

namespace harness {
namespace {

using halquant::Context;
using halquant::Tensor;

enum class Direction { kForward, kBackward };

constexpr Usage kQatUsage{.shape = Shape{38344, 2048}};
constexpr Usage kAffineUsage{HQ_F32, Shape{8192, 4096}};

Tensor small(const Tensor& x, hq_dtype dtype, std::initializer_list<int64_t> shape) {
  return {nullptr, dtype, shape, x.device};
}

// A backward call takes the gradient last, and also gives the gradients of the `learned` inputs.
Arguments with_direction(Direction direction, std::vector<Input> inputs, size_t learned) {
  Arguments arguments{std::move(inputs), {}};
  arguments.outputs = {arguments.inputs[0].tensor};
  if (direction == Direction::kForward) return arguments;
  for (size_t n = 1; n <= learned; n++) arguments.outputs.push_back(arguments.inputs[n].tensor);
  arguments.inputs.push_back(arguments.inputs[0]);
  return arguments;
}

std::string named(const std::string& name, Direction direction) {
  return direction == Direction::kForward ? name : name + "_backward";
}

Operator qat_per_channel(Direction direction) {
  return {named("qat_per_channel", direction),
          [direction](const Tensor& w) {
            const Tensor scale = small(w, HQ_F32, {w.sizes[0], 1});
            return with_direction(direction, {{w, Pattern::kValues}, {scale, Pattern::kScales}}, 1);
          },
          [direction](const Context& context, const Arguments& call) {
            const auto& [in, out, scratch] = call;
            if (direction == Direction::kForward) {
              halquant::qat_symmetric_per_channel(context, in[0].tensor, in[1].tensor, out[0]);
            } else {
              halquant::qat_symmetric_per_channel_backward(context, in[2].tensor, in[0].tensor,
                                                           in[1].tensor, out[0], out[1]);
            }
          },
          {.shape = kQatUsage.shape, .scaled = direction == Direction::kBackward}};
}

// The gradient keeps the usual values.
Operator qat_backward_on(const std::string& name, Pattern weights) {
  Operator op = qat_per_channel(Direction::kBackward);
  op.name += "_" + name;
  op.usage = kQatUsage;
  op.describe = [weights, usual = op.describe](const Tensor& w) {
    Arguments call = usual(w);
    call.inputs[0].pattern = weights;
    return call;
  };
  return op;
}

Operator qat_per_tensor(Direction direction) {
  return {named("qat_per_tensor", direction),
          [direction](const Tensor& w) {
            const Tensor scale = small(w, HQ_F32, {1, 1});
            Arguments call =
                with_direction(direction, {{w, Pattern::kValues}, {scale, Pattern::kScales}}, 1);
            call.scratch = {halquant::qat_symmetric_per_tensor_backward_workspace(w)};
            return call;
          },
          [direction](const Context& context, const Arguments& call) {
            const auto& [in, out, scratch] = call;
            if (direction == Direction::kForward) {
              halquant::qat_symmetric_per_tensor(context, in[0].tensor, in[1].tensor, out[0]);
            } else {
              halquant::qat_symmetric_per_tensor_backward(context, in[2].tensor, in[0].tensor,
                                                          in[1].tensor, out[0], out[1], scratch[0]);
            }
          },
          kQatUsage};
}

Operator qat_per_group(int64_t group_size, Direction direction) {
  const auto options_for = [group_size](const Tensor& w) {
    halquant::QatAsymmetricOptions options;
    options.group_size = largest_divisor(w.sizes[1], group_size);
    options.bit = 8;
    return options;
  };
  return {named("qat_group_" + std::to_string(group_size), direction),
          [=](const Tensor& w) {
            const int64_t groups = w.sizes[0] * w.sizes[1] / options_for(w).group_size;
            return with_direction(direction,
                                  {{w, Pattern::kValues},
                                   {small(w, HQ_F32, {groups, 1}), Pattern::kScales},
                                   {small(w, w.dtype, {groups, 1}), Pattern::kValues}},
                                  2);
          },
          [=](const Context& context, const Arguments& call) {
            const auto& [in, out, scratch] = call;
            const Tensor& w = in[0].tensor;
            if (direction == Direction::kForward) {
              halquant::qat_asymmetric_per_group(context, w, in[1].tensor, in[2].tensor, out[0],
                                                 options_for(w));
            } else {
              halquant::qat_asymmetric_per_group_backward(context, in[3].tensor, w, in[1].tensor,
                                                          in[2].tensor, out[0], out[1], out[2],
                                                          options_for(w));
            }
          },
          kQatUsage};
}

// The channels are the rows if `inner` is 0. Otherwise they are runs of about `inner` columns.
Operator affine_per_channel(const std::string& name, int64_t inner, Direction direction) {
  halquant::PerChannelAffineOptions options;
  options.quant_min = -128;
  options.quant_max = 127;
  options.axis = inner == 0 ? 0 : 1;
  return {named(name, direction),
          [=](Tensor x) {
            if (inner > 1) {
              const int64_t run = largest_divisor(x.sizes[1], inner);
              x = small(x, x.dtype, {x.sizes[0], x.sizes[1] / run, run});
            }
            const int64_t channels = x.sizes[options.axis];
            return with_direction(direction,
                                  {{x, Pattern::kValues},
                                   {small(x, HQ_F32, {channels}), Pattern::kScales},
                                   {small(x, HQ_INT32, {channels}), Pattern::kZeroPoints}},
                                  0);
          },
          [=](const Context& context, const Arguments& call) {
            const auto& [in, out, scratch] = call;
            if (direction == Direction::kForward) {
              halquant::fake_quantize_per_channel_affine(context, in[0].tensor, in[1].tensor,
                                                         in[2].tensor, out[0], options);
            } else {
              halquant::fake_quantize_per_channel_affine_backward(
                  context, in[3].tensor, in[0].tensor, in[1].tensor, in[2].tensor, out[0], options);
            }
          },
          inner > 1 ? Usage{HQ_F32, Shape{8192, 512 * inner}} : kAffineUsage};
}

Operator affine_per_tensor(Direction direction) {
  halquant::PerTensorAffineOptions options;
  options.scale = 0.01F;
  options.zero_point = 100;
  return {named("affine_per_tensor", direction),
          [=](const Tensor& x) { return with_direction(direction, {{x, Pattern::kValues}}, 0); },
          [=](const Context& context, const Arguments& call) {
            const auto& [in, out, scratch] = call;
            if (direction == Direction::kForward) {
              halquant::fake_quantize_per_tensor_affine(context, in[0].tensor, out[0], options);
            } else {
              halquant::fake_quantize_per_tensor_affine_backward(context, in[1].tensor,
                                                                 in[0].tensor, out[0], options);
            }
          },
          kAffineUsage};
}

Operator rms_norm_quant(hq_dtype format) {
  return {std::string("rms_norm_quant_") + hq_dtype_name(format),
          [format](const Tensor& x) {
            const Input per_column{small(x, x.dtype, {x.sizes[1]}), Pattern::kValues};
            return Arguments{{{x, Pattern::kValues},
                              per_column,
                              per_column,
                              {small(x, HQ_F32, {1}), Pattern::kScales},
                              {small(x, x.dtype, {1}), Pattern::kValues}},
                             {small(x, format, {x.sizes[0], x.sizes[1]})}};
          },
          [](const Context& context, const Arguments& call) {
            const auto& [in, out, scratch] = call;
            halquant::rms_norm_quant(context, in[0].tensor, in[1].tensor, in[2].tensor,
                                     in[3].tensor, in[4].tensor, out[0]);
          },
          {.scaled = format == HQ_INT8}};
}

}  // namespace

std::vector<Operator> static_operators() {
  std::vector<Operator> all;
  for (const Direction direction : {Direction::kForward, Direction::kBackward}) {
    all.insert(all.end(),
               {qat_per_tensor(direction), qat_per_channel(direction), qat_per_group(32, direction),
                qat_per_group(128, direction), qat_per_group(256, direction),
                affine_per_tensor(direction), affine_per_channel("affine_first_axis", 0, direction),
                affine_per_channel("affine_last_axis", 1, direction),
                affine_per_channel("affine_short_inner", 9, direction)});
  }
  all.push_back(qat_backward_on("tiny", Pattern::kTinyValues));
  all.push_back(qat_backward_on("softmax", Pattern::kProbabilities));
  for (const hq_dtype format : {HQ_INT8, HQ_E4M3, HQ_E5M2, HQ_HIF8}) {
    all.push_back(rms_norm_quant(format));
  }
  return all;
}

}  // namespace harness
