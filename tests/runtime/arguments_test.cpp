// A bad argument gets its status and a message that names it, and nothing is written.
#include <cmath>
#include <limits>

#include "tests/support/dynamic_cases.h"
#include "tests/support/fixture.h"
#include "tests/support/patterns.h"
#include "tests/support/producer_cases.h"
#include "tests/support/refusals.h"
#include "tests/support/static_cases.h"

namespace {

using namespace support;
using Limits = std::numeric_limits<float>;
using Spoil = std::function<void(hq_tensor&)>;

const Shape kShape{130, 260};
const float kBadFloors[] = {-1, -Limits::denorm_min(), Limits::infinity(), Limits::quiet_NaN()};
const hq_block kBadBlocks[] = {{0, 128}, {1, 0}, {1, 64}, {128, 1}, {128, HQ_WHOLE_ROW}, {-1, 128}};

// Only a batch has counts.
std::vector<Case> good_calls() {
  std::vector<Case> cases = every_operator(HQ_BF16, kShape);
  for (const Case& batch : serving_operators(HQ_BF16, {3, 5, 260})) {
    if (batch.has("counts")) cases.push_back(batch);
  }
  return cases;
}

bool is_optional(const std::string& name, const Case& good) {
  return name == "beta" || name == "residual" || name == "counts" ||
         ((name == "scale" || name == "y") && good.has("scales") && good.has("x"));
}

class Arguments : public RefusalTest {
 protected:
  // Spoils one operand at a time, in every operator.
  void refuses_each_operand(hq_status status, const Spoil& spoil,
                            const std::function<bool(const Operand&)>& applies = nullptr) {
    for (const Case& good : cases) {
      for (const Operand& operand : good.operands) {
        if (applies && !applies(operand)) continue;
        Trial trial(context, good);
        spoil(trial.tensors.at(operand.name));
        expect_refusal(trial, status, operand.name);
      }
    }
  }

  const Array x = normal(HQ_BF16, kShape);
  const std::vector<Case> cases = good_calls();
};

HQ_INSTANTIATE_ON(Arguments, all_targets());

TEST_P(Arguments, AMissingTensor) {
  for (const Case& good : cases) {
    for (const Operand& operand : good.operands) {
      if (is_optional(operand.name, good)) continue;
      Trial trial(context, good);
      trial.tensors.erase(operand.name);
      expect_refusal(trial, HQ_ERROR_VALUE, operand.name);
    }
  }
}

TEST_P(Arguments, ElementsWithoutMemory) {
  refuses_each_operand(HQ_ERROR_VALUE, [](hq_tensor& tensor) { tensor.data = nullptr; });
}

TEST_P(Arguments, APointerInsideAnElement) {
  refuses_each_operand(
      HQ_ERROR_LAYOUT, [](hq_tensor& tensor) { tensor.data = static_cast<char*>(tensor.data) - 1; },
      [](const Operand& operand) { return reference::element_bytes(operand.values.dtype()) > 1; });
}

TEST_P(Arguments, AWrongDtype) {
  for (const hq_dtype unknown : {0, -1, 1000}) {
    refuses_each_operand(HQ_ERROR_DTYPE, [&](hq_tensor& tensor) { tensor.dtype = unknown; });
  }
  refuses_each_operand(HQ_ERROR_DTYPE, [](hq_tensor& tensor) {
    tensor.dtype = hq_dtype_bits(tensor.dtype) == 8 ? HQ_F16 : HQ_E4M3;
  });
}

TEST_P(Arguments, AnImpossibleRank) {
  for (const int32_t rank : {-1, HQ_MAX_RANK + 1}) {
    refuses_each_operand(HQ_ERROR_VALUE, [&](hq_tensor& tensor) { tensor.rank = rank; });
  }
}

TEST_P(Arguments, AScalarHasNoRows) {
  Trial trial(context, fp8_quant_case(normal(HQ_F32, {1})));
  for (auto& [name, tensor] : trial.tensors) tensor.rank = 0;
  expect_refusal(trial, HQ_ERROR_VALUE, "x");
}

TEST_P(Arguments, AWrongSize) {
  refuses_each_operand(HQ_ERROR_VALUE, [](hq_tensor& tensor) { tensor.sizes[0] = -1; });
  for (const bool last : {false, true}) {
    refuses_each_operand(
        HQ_ERROR_VALUE,
        [&](hq_tensor& tensor) {
          Shape shape(tensor.sizes, tensor.sizes + tensor.rank);
          (last ? shape.back() : shape.front())--;
          tensor = halquant::Tensor(tensor.data, tensor.dtype, shape, tensor.device);
        },
        [](const Operand& operand) { return is_output(operand) || is_scales(operand); });
  }
}

TEST_P(Arguments, StridesThatOverflow) {
  refuses_each_operand(
      HQ_ERROR_VALUE,
      [](hq_tensor& tensor) { tensor.strides[0] = std::numeric_limits<int64_t>::max(); },
      [](const Operand& operand) { return operand.values.shape()[0] > 1; });
}

TEST_P(Arguments, ElementsThatAreNotNeighbours) {
  refuses_each_operand(
      HQ_ERROR_LAYOUT,
      [](hq_tensor& tensor) {
        tensor.strides[tensor.rank - 2] = 2;
        tensor.strides[tensor.rank - 1] = 2 * tensor.sizes[tensor.rank - 2];
      },
      [](const Operand& operand) { return !is_scales(operand) && operand.values.rows() > 1; });
}

TEST_P(Arguments, ATensorOnAnotherDevice) {
  refuses_each_operand(HQ_ERROR_VALUE, [](hq_tensor& tensor) {
    tensor.device.type = tensor.device.type == HQ_CPU ? HQ_CUDA : HQ_CPU;
  });
  refuses_each_operand(HQ_ERROR_VALUE, [](hq_tensor& tensor) { tensor.device.index = 1; });
}

TEST_P(Arguments, AnOutputThatOverlapsItself) {
  const auto has_rows = [](const Operand& operand) {
    return is_output(operand) && operand.values.shape()[0] > 1;
  };
  refuses_each_operand(HQ_ERROR_LAYOUT, [](hq_tensor& tensor) { tensor.strides[0] = 0; }, has_rows);
  refuses_each_operand(HQ_ERROR_LAYOUT, [](hq_tensor& tensor) { tensor.strides[0]--; }, has_rows);
}

TEST_P(Arguments, AnOutputThatOverlapsAnotherArgument) {
  for (const Case& good : cases) {
    for (const Operand& output : good.operands) {
      for (const Operand& other : good.operands) {
        if (!is_output(output) || other.name == output.name) continue;
        // At kStart there is room behind every tensor, whichever is the larger.
        Trial trial(context, good, Edge::kStart);
        trial.tensors.at(output.name).data = trial.tensors.at(other.name).data;
        expect_refusal(trial, HQ_ERROR_VALUE, output.name);
      }
    }
  }
}

TEST_P(Arguments, BadQuantizeOptions) {
  const hq_quantize_options base = quantize_options(kWholeRow);
  const Case good = quantize_case(x, base);
  const auto refuses_field = field_checker(good, base, quantize_call);
  for (const hq_dtype format :
       {0, 1000, int{HQ_F32}, int{HQ_INT32}, int{HQ_E8M0}, int{HQ_E2M1X2}, int{HQ_INT4X2}}) {
    refuses_field(&hq_quantize_options::format, format, "format");
  }
  for (const hq_block bad : kBadBlocks) refuses_field(&hq_quantize_options::block, bad, "block");
  for (const hq_rule rule : {-2, 6}) refuses_field(&hq_quantize_options::rule, rule, "rule");
  for (const float floor : kBadFloors) {
    refuses_field(&hq_quantize_options::amax_floor, floor, "amax_floor");
  }
  for (const float scale_max : {-8.0F, std::nextafter(4.0F, 0.0F), std::nextafter(448.0F, 500.0F),
                                Limits::infinity(), Limits::quiet_NaN()}) {
    refuses_field(&hq_quantize_options::scale_max, scale_max, "scale_max");
  }
  for (const hq_scale_layout layout : {-1, 4}) {
    refuses_field(&hq_quantize_options::scale_layout, layout, "scale_layout");
  }
  refuses_field(&hq_quantize_options::reserved, 1, "reserved", HQ_ERROR_UNSUPPORTED);
}

TEST_P(Arguments, QuantizeOptionsThatDoNotGoTogether) {
  const Case rows = quantize_case(x, quantize_options(kWholeRow));
  refuses(rows, quantize_call(quantize_options(kWholeRow, HQ_RULE_DIVIDE, HQ_E5M2)), HQ_ERROR_DTYPE,
          "codes");
  const Case vector = quantize_case(normal(HQ_F32, {300}), quantize_options(kBlock1x128));
  refuses(vector, quantize_call(quantize_options(kBlock128x128)), HQ_ERROR_VALUE, "x");
}

TEST_P(Arguments, DeepGemmHasNoLayoutForWholeRowsOrTheTensor) {
  hq_quantize_options options = quantize_options(kWholeRow);
  options.scale_layout = HQ_SCALES_DEEPGEMM;
  const auto describe = [&](const hq_context*, const Tensors& tensor) {
    halquant::Quantized out;
    return hq_quantize_outputs(tensor("x"), &options, &out.codes, &out.scales);
  };
  for (const hq_block block : {kWholeRow, kWholeTensor}) {
    options.block = block;
    refuses(cases.front(), describe, HQ_ERROR_VALUE, "scale_layout");
  }
}

TEST_P(Arguments, BadDequantizeOptions) {
  const Case good = dequantize_case(random_packed(HQ_E4M3, kShape), kBlock1x128, HQ_F32);
  for (const hq_block block : kBadBlocks) {
    refuses(good, dequantize_call(dequantize_options(block)), HQ_ERROR_VALUE, "block");
  }
  for (const hq_block block : {kWholeRow, kBlock128x128}) {
    refuses(good, dequantize_call(dequantize_options(block)), HQ_ERROR_DTYPE, "scales");
  }
}

TEST_P(Arguments, BadBlockwiseOptions) {
  const BlockwiseOptions base = HQ_FP8_QUANT_BLOCKWISE_OPTIONS_INIT;
  const Case good = blockwise_case(x, base);
  const auto refuses_field = field_checker(good, base, blockwise_call);
  for (const float floor : kBadFloors) refuses_field(&BlockwiseOptions::epsilon, floor, "epsilon");
  for (const int32_t flag : {-1, 2}) {
    refuses_field(&BlockwiseOptions::input_transpose, flag, "input_transpose");
    refuses_field(&BlockwiseOptions::output_scale_transpose, flag, "output_scale_transpose");
    refuses_field(&BlockwiseOptions::return_transpose_only, flag, "return_transpose_only");
    refuses_field(&BlockwiseOptions::using_pow2_scale, flag, "using_pow2_scale");
    refuses_field(&BlockwiseOptions::using_ue8m0_scale, flag, "using_ue8m0_scale");
  }
  refuses_field(&BlockwiseOptions::return_transpose_only, 1, "return_transpose_only");
  refuses_field(&BlockwiseOptions::quant_method, kWholeRow, "quant_method");
  refuses_field(&BlockwiseOptions::output_type, HQ_INT8, "output_type");
  refuses_field(&BlockwiseOptions::reserved, 1, "reserved", HQ_ERROR_UNSUPPORTED);
}

TEST_P(Arguments, BlockwiseTakesOneMatrixAndExactScales) {
  Case good = blockwise_case(x, halquant::BlockwiseOptions());
  Trial batch(context, good.with_values("x", x.reshaped({1, kShape[0], kShape[1]})));
  expect_refusal(batch, HQ_ERROR_VALUE, "x");
  const Array scales = good.operand("scales").values;
  Trial padded(context,
               good.with_values("scales", scales.padded(scales.rows(), scales.columns() + 4, 0)));
  expect_refusal(padded, HQ_ERROR_VALUE, "scales");
}

TEST_P(Arguments, ABadContext) {
  Trial trial(context, cases.front());
  trial.context.threads = -1;
  expect_refusal(trial, HQ_ERROR_VALUE, "threads");
  trial.context = context;
  trial.context.target = "z80";
  expect_refusal(trial, HQ_ERROR_UNAVAILABLE, "z80");
  trial.context = context;
  trial.context.device.type = 7;
  expect_refusal(trial, HQ_ERROR_VALUE, "device");
}

TEST_P(Arguments, StructsOfOtherVersions) {
  constexpr size_t kFirstQuantizeOptionsSize = 40;
  constexpr size_t kFirstDequantizeOptionsSize = 16;
  const halquant::QuantizeOptions quantize;
  const Case quantized = quantize_case(x, quantize);
  checks_struct_size<hq_quantize_options>(
      quantized, quantize,
      [](const auto* options) -> Call {
        return [=](const hq_context* where, const Tensors& tensor) {
          return hq_quantize(where, tensor("x"), options, tensor("codes"), tensor("scales"));
        };
      },
      kFirstQuantizeOptionsSize);
  checks_struct_size(
      dequantize_case(quantized_in(quantized), kWholeRow, HQ_F32), dequantize_options(kWholeRow),
      [](const auto* options) -> Call {
        return [=](const hq_context* where, const Tensors& tensor) {
          return hq_dequantize(where, tensor("codes"), tensor("scales"), options, tensor("y"));
        };
      },
      kFirstDequantizeOptionsSize);
  const BlockwiseOptions blockwise = HQ_FP8_QUANT_BLOCKWISE_OPTIONS_INIT;
  checks_struct_size(blockwise_case(x, blockwise), blockwise, [](const auto* options) -> Call {
    return [=](const hq_context* where, const Tensors& tensor) {
      return hq_fp8_quant_blockwise(where, tensor("x"), options, tensor("codes"), tensor("scales"),
                                    nullptr, nullptr);
    };
  });
  checks_struct_size(quantized, context, [&](const hq_context* where) -> Call {
    return [&, where](const hq_context*, const Tensors& all) { return quantized.call(where, all); };
  });
}

}  // namespace
