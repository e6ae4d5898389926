#include "tests/support/producer_cases.h"

#include <cstring>

#include "tests/support/join.h"
#include "tests/support/patterns.h"

namespace support {
namespace {

// The last is the same for every seed, so that the operands keep their place by the guard page.
std::vector<int64_t> some_counts(const Shape& shape, uint64_t seed) {
  std::vector<int64_t> counts(shape[0]);
  for (int64_t expert = 0; expert < shape[0]; expert++) {
    const int64_t turn = expert + 1 == shape[0] ? 0 : expert + static_cast<int64_t>(seed) + 1;
    counts[expert] = (shape[1] / 2 + turn * 37) % (shape[1] + 1);
  }
  return counts;
}

}  // namespace

Case Producer::into(const Quantizing& how) const { return into(how, quantize_case(y, how)); }

Case Producer::into(const Quantizing& how, const Case& composed) const {
  Case fused{label + ", then " + composed.label, call(how.options), operands};
  for (const Operand& operand : composed.operands) {
    if (operand.name != "x" && operand.name != "workspace") fused.operands.push_back(operand);
  }
  const Case provided = fused.with_workspace([describe = describe_workspace, options = how.options](
                                                 const Tensors& tensors, hq_tensor* workspace) {
    const hq_quantize_options complete = with_tensors(options, tensors);
    return describe(tensors, &complete, workspace);
  });
  return provided.values("workspace").count() > 0 ? provided : fused;
}

Call rms_norm_call(const hq_quantize_rms_norm_options* norm, const hq_quantize_options& options) {
  return [=](const hq_context* context, const Tensors& tensor) {
    const hq_quantize_options complete = with_tensors(options, tensor);
    return hq_quantize_rms_norm(context, tensor("x"), tensor("gamma"), tensor("residual"), norm,
                                &complete, tensor("codes"), tensor("scales"), tensor("y"));
  };
}

Call swiglu_call(const hq_quantize_swiglu_options* swiglu, const hq_quantize_options& options) {
  return [=](const hq_context* context, const Tensors& tensor) {
    const hq_quantize_options complete = with_tensors(options, tensor);
    return hq_quantize_swiglu(context, tensor("x"), swiglu, &complete, tensor("codes"),
                              tensor("scales"));
  };
}

Producer rms_norm(const NormInputs& in, const NormChoices& choices) {
  const Array h = reference::added_to_residual(in);
  const Array y = reference::normalized(h, in.gamma, choices.epsilon, choices.gamma_offset);
  std::vector<Operand> operands{{"x", Role::kInput, in.x}, {"gamma", Role::kInput, in.gamma}};
  if (in.residual) {
    operands.push_back(
        {.name = "residual", .role = Role::kOutputAnyNan, .values = h, .before = in.residual});
  }
  if (choices.returns_y) operands.push_back({"y", Role::kOutputAnyNan, y});
  halquant::QuantizeRmsNormOptions norm;
  norm.epsilon = choices.epsilon;
  norm.gamma_offset = choices.gamma_offset;
  return {join("rms_norm epsilon=", norm.epsilon, " gamma_offset=", norm.gamma_offset), operands, y,
          [norm](const hq_quantize_options& options) -> Call {
            return [=](auto* context, auto& tensors) {
              return rms_norm_call(&norm, options)(context, tensors);
            };
          },
          [](const Tensors& tensor, auto* options, hq_tensor* workspace) {
            return hq_quantize_rms_norm_workspace(tensor("x"), options, tensor("y"), workspace);
          }};
}

Producer swiglu(const Array& x, std::optional<float> limit) {
  const auto own =
      limit ? halquant::QuantizeSwigluOptions(*limit) : halquant::QuantizeSwigluOptions();
  return {limit ? join("swiglu limit=", *limit) : "swiglu",
          {{"x", Role::kInput, x}},
          reference::gated(x, limit),
          [own](const hq_quantize_options& options) -> Call {
            return [=](auto* context, auto& tensors) {
              return swiglu_call(&own, options)(context, tensors);
            };
          },
          [](const Tensors& tensor, auto* options, hq_tensor* workspace) {
            return hq_quantize_swiglu_workspace(tensor("x"), options, workspace);
          }};
}

NormInputs with_residual(const Array& x, uint64_t seed) {
  return {x, normal(x.dtype(), {x.columns()}, seed + 101),
          normal(x.dtype(), x.shape(), seed + 303)};
}

Array side_by_side(const Array& gates, const Array& ups) {
  Shape shape = gates.shape();
  shape.back() *= 2;
  const Array x(gates.dtype(), shape);
  const int64_t bytes = gates.columns() * reference::element_bytes(gates.dtype());
  for (int64_t row = 0; row < x.batches() * x.rows(); row++) {
    std::memcpy(x.data() + 2 * row * bytes, gates.data() + row * bytes, bytes);
    std::memcpy(x.data() + (2 * row + 1) * bytes, ups.data() + row * bytes, bytes);
  }
  return x;
}

std::vector<Producer> both_producers(hq_dtype dtype, const Shape& shape, uint64_t seed) {
  const NormInputs in = with_residual(normal(dtype, shape, seed), seed);
  return {rms_norm(in, {.returns_y = true}),
          swiglu(side_by_side(in.x, normal(dtype, shape, seed + 404)))};
}

std::vector<Case> serving_operators(hq_dtype dtype, const Shape& shape, uint64_t seed) {
  const Array x = normal(dtype, shape, seed);
  const Shape even = shape_that_fits(shape, HQ_NVFP4);
  const Array pairs = even == shape ? x : normal(dtype, even, seed);
  const Quantizing rows{quantize_options(kWholeRow)};
  const Quantizing blocks{quantize_options(kBlock1x128)};
  // Thousands of matrices would each be padded to 128 rows.
  const hq_scale_layout layout = x.batches() < 1000 ? HQ_SCALES_SWIZZLED : HQ_SCALES_PLAIN;
  const Quantizing nvfp4{small_block_options(HQ_NVFP4, HQ_RULE_DEFAULT, layout), std::nullopt,
                         kSomeGlobalScale + static_cast<float>(seed)};
  const auto counted = [&](const Case& full) {
    return shape.size() == 3 ? with_counts(full, some_counts(shape, seed)) : full;
  };

  const Producer added = rms_norm(with_residual(x, seed));
  std::vector<Case> cases{
      added.into(blocks), counted(added.into(rows)),
      rms_norm({pairs, normal(HQ_F32, {even.back()}, seed + 101)},
               {.gamma_offset = 1, .returns_y = true})
          .into(nvfp4),
      counted(swiglu(pairs).into(blocks)),
      swiglu(pairs, 1.3F).into({quantize_options(kWholeRow, HQ_RULE_POW2, HQ_E5M2)})};
  if (shape.size() == 3) cases.push_back(counted(quantize_case(pairs, nvfp4)));
  return cases;
}

}  // namespace support
