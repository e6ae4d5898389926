// What only the producers and `counts` refuse. arguments_test.cpp has the rest. A refused call must
// leave the residual as it was, which expect_refusal() checks of every output.
#include <cmath>
#include <cstddef>

#include "tests/support/patterns.h"
#include "tests/support/producer_cases.h"
#include "tests/support/refusals.h"

namespace {

using namespace support;
using NormOptions = hq_quantize_rms_norm_options;
using SwigluOptions = hq_quantize_swiglu_options;

class ProducerArguments : public RefusalTest {
 protected:
  void refuses_case(const Case& bad, hq_status status, const std::string& argument) {
    refuses(bad, bad.call, status, argument);
  }

  void refuses_shapes(const Case& good, const char* name, const std::vector<Shape>& shapes) {
    for (const Shape& shape : shapes) {
      refuses_case(with_any(good, name, good.values(name).dtype(), shape), HQ_ERROR_VALUE, name);
    }
  }

  void refuses_dtype(const Case& good, const char* name, hq_dtype dtype) {
    refuses_case(with_any(good, name, dtype, good.values(name).shape()), HQ_ERROR_DTYPE, name);
  }

  static Case with_any(const Case& good, const char* name, hq_dtype dtype, const Shape& shape) {
    Case changed = good.with_values(name, random_bits(dtype, shape));
    Operand& operand = changed.operand(name);
    if (operand.before) operand.before = operand.values;
    operand.in_use.reset();
    return changed;
  }

  const Quantizing rows{quantize_options(kWholeRow)};
  const Quantizing tensor_wide{quantize_options(kWholeTensor)};
  const Quantizing tiles{quantize_options(kBlock128x128)};

  // With the default options.
  const NormInputs inputs = with_residual(normal(HQ_BF16, {3, 6, 256}));
  const Producer norm = rms_norm(inputs);
  const Producer norm_and_y = rms_norm(inputs, {.returns_y = true});
  const Producer gated = swiglu(normal(HQ_BF16, {3, 6, 512}));
};

HQ_INSTANTIATE_ON(ProducerArguments, all_targets());

TEST_P(ProducerArguments, NoOptionsMeanTheDefaults) {
  Case plain = norm_and_y.into(rows);
  plain.call = [](const hq_context* where, const Tensors& tensor) {
    return hq_quantize_rms_norm(where, tensor("x"), tensor("gamma"), tensor("residual"), nullptr,
                                nullptr, tensor("codes"), tensor("scales"), tensor("y"));
  };
  check(plain);
  plain = gated.into(rows);
  plain.call = [](const hq_context* where, const Tensors& tensor) {
    return hq_quantize_swiglu(where, tensor("x"), nullptr, nullptr, tensor("codes"),
                              tensor("scales"));
  };
  check(plain);
}

TEST_P(ProducerArguments, StructsOfOtherVersions) {
  checks_struct_size<NormOptions>(
      norm.into(rows), HQ_QUANTIZE_RMS_NORM_OPTIONS_INIT,
      [&](const auto* own) { return rms_norm_call(own, rows.options); });
  checks_struct_size<SwigluOptions>(
      gated.into(rows), HQ_QUANTIZE_SWIGLU_OPTIONS_INIT,
      [&](const auto* own) { return swiglu_call(own, rows.options); });
}

// What lies where `counts` now is belongs to someone else.
TEST_P(ProducerArguments, OptionsFromBeforeCountsStillWork) {
  Quantizing older{small_block_options(HQ_NVFP4)};
  older.options.struct_size = offsetof(hq_quantize_options, counts);
  for (Case full : {quantize_case(norm.y, older), norm.into(older), gated.into(older)}) {
    full.operands.push_back({"counts", Role::kInput, Array::filled(HQ_INT32, {3}, 1)});
    check(full);
  }
}

TEST_P(ProducerArguments, BadOptionsOfTheNorm) {
  const auto refuses_field =
      field_checker(norm.into(rows), NormOptions(HQ_QUANTIZE_RMS_NORM_OPTIONS_INIT),
                    [&](const NormOptions& own) { return rms_norm_call(&own, rows.options); });
  for (const float bad : {-1.F, -0x1p-149F, INFINITY, NAN})
    refuses_field(&NormOptions::epsilon, bad, "epsilon");
  for (const float bad : {INFINITY, -INFINITY, NAN})
    refuses_field(&NormOptions::gamma_offset, bad, "gamma_offset");
}

TEST_P(ProducerArguments, BadOptionsOfSwiglu) {
  const auto refuses_field =
      field_checker(gated.into(rows), SwigluOptions(halquant::QuantizeSwigluOptions(7)),
                    [&](const SwigluOptions& own) { return swiglu_call(&own, rows.options); });
  for (const float bad : {0.F, -0.F, -0x1p-149F, -7.F, -INFINITY, NAN})
    refuses_field(&SwigluOptions::limit, bad, "limit");
  for (const int32_t bad : {-1, 2}) refuses_field(&SwigluOptions::has_limit, bad, "has_limit");
  refuses_field(&SwigluOptions::has_limit, 0, "limit");
}

TEST_P(ProducerArguments, BadOptionsOfTheQuantizer) {
  for (const Producer& producer : {norm, gated}) {
    for (const Quantizing& how : {rows, tiles}) {
      const auto refuses_field =
          field_checker(producer.into(how), how.options, std::cref(producer.call));
      refuses_field(&hq_quantize_options::format, HQ_F32, "format");
      refuses_field(&hq_quantize_options::block, hq_block{1, 64}, "block");
      refuses_field(&hq_quantize_options::rule, HQ_RULE_CEIL, "rule");
      refuses_field(&hq_quantize_options::amax_floor, -1.F, "amax_floor");
      refuses_field(&hq_quantize_options::scale_layout, HQ_SCALES_SWIZZLED, "scale_layout");
      refuses_field(&hq_quantize_options::struct_size, 8, "struct_size");
    }
  }
}

// With two kernels, the first must not run before the second's arguments are checked.
TEST_P(ProducerArguments, TensorsOfTheNormThatDoNotFit) {
  for (const Quantizing& how : {rows, tiles, tensor_wide}) {
    Case good = norm_and_y.into(how);
    good.describe_workspace = nullptr;
    refuses_shapes(good, "x", {{}});
    refuses_shapes(good, "gamma", {{}, {255}, {257}, {1, 256}, {256, 1}});
    refuses_dtype(good, "gamma", HQ_F16);
    refuses_case(good.with_strides("gamma", {2}), HQ_ERROR_LAYOUT, "gamma");
    for (const char* name : {"residual", "y", "codes"}) {
      refuses_shapes(good, name, {{18, 256}, {1, 6, 256}, {3, 6, 128}, {256}});
      refuses_dtype(good, name, name[0] == 'c' ? HQ_E5M2 : HQ_F32);
    }
    refuses_shapes(good, "scales", {{2}});
    refuses_dtype(good, "scales", HQ_BF16);
  }
}

TEST_P(ProducerArguments, NothingButTheResidualIsInPlace) {
  const std::pair<const char*, const char*> pairs[] = {
      {"residual", "x"}, {"y", "x"}, {"y", "residual"}, {"gamma", "residual"}, {"codes", "y"}};
  for (const Quantizing& how : {rows, tiles}) {
    for (const auto& [moved, onto] : pairs) {
      for (const int64_t bytes : {0, 512}) {
        Trial trial(context, norm_and_y.into(how), Edge::kStart);
        trial.tensors.at(moved).data = static_cast<std::byte*>(trial.tensors.at(onto).data) + bytes;
        expect_refusal(trial, HQ_ERROR_VALUE, moved);
      }
    }
  }
  for (const char* onto : {"x", "residual", "codes"}) {
    Trial trial(context, norm.into(tiles), Edge::kStart);
    trial.tensors.at("workspace").data = trial.tensors.at(onto).data;
    expect_refusal(trial, HQ_ERROR_VALUE, "workspace");
  }
}

// As an engine that keeps both in one buffer has them.
TEST_P(ProducerArguments, XAndTheResidualMayBeColumnsOfOneTensor) {
  Case joined =
      norm.into(rows).with_values("residual", side_by_side(inputs.x, norm.operands[2].values));
  joined.operand("residual").before = side_by_side(inputs.x, inputs.residual.value_or(Array()));
  joined.call = [call = joined.call](const hq_context* where, Tensors tensors) {
    hq_tensor& residual = tensors.at("residual");
    residual.sizes[2] = 256;
    tensors.at("x") = residual;
    residual.data = static_cast<uint16_t*>(residual.data) + 256;
    return call(where, tensors);
  };
  check(joined);
}

TEST_P(ProducerArguments, AWorkspaceThatIsMissingOrTooShort) {
  for (Case good : {norm.into(tiles), norm.into(tensor_wide), norm_and_y.into(tensor_wide),
                    norm_and_y.into(tensor_wide).with_row_gap(16), gated.into(tiles),
                    gated.into(tensor_wide)}) {
    good.fit_workspace();
    good.describe_workspace = nullptr;
    const int64_t length = good.values("workspace").count();
    refuses_shapes(good, "workspace", {{0}, {length - 1}, {length, 1}});
    refuses_dtype(good, "workspace", HQ_BF16);
    check(with_any(good, "workspace", HQ_F32, {length + 3}));
    Trial trial(context, good);
    trial.tensors.erase("workspace");
    expect_refusal(trial, HQ_ERROR_VALUE, "workspace");
  }
}

TEST_P(ProducerArguments, SwigluNeedsPairs) {
  const Case good = gated.into(rows);
  refuses_shapes(good, "x", {{}, {3, 6, 511}, {3, 6, 513}});
  refuses_shapes(good, "codes", {{3, 6, 512}});
  // 4-bit codes need an even H as well.
  const Case four_bits = gated.into({small_block_options(HQ_NVFP4)});
  refuses_shapes(four_bits, "x", {{3, 6, 510}});

  const halquant::Tensor odd(nullptr, HQ_F16, {2, 7});
  halquant::Quantized out;
  EXPECT_TRUE(failed_with(hq_quantize_swiglu_outputs(&odd, nullptr, &out.codes, &out.scales),
                          HQ_ERROR_VALUE, "x"));
  EXPECT_TRUE(
      failed_with(hq_quantize_swiglu_workspace(&odd, nullptr, &out.codes), HQ_ERROR_VALUE, "x"));
}

TEST_P(ProducerArguments, CountsThatDoNotFit) {
  for (const Case& full : {quantize_case(norm.y, rows), norm.into(rows), gated.into(rows)}) {
    const Case good = with_counts(full, {1, 2, 3});
    refuses_shapes(good, "counts", {{}, {2}, {4}, {3, 1}, {18}});
    refuses_dtype(good, "counts", HQ_F32);
  }
}

TEST_P(ProducerArguments, CountsNeedABatchAndBlocksInsideRows) {
  const auto refuses_counts = [&](const std::vector<Producer>& producers, const Quantizing& how) {
    for (Case bad :
         {quantize_case(producers[0].y, how), producers[0].into(how), producers[1].into(how)}) {
      bad.operands.push_back({"counts", Role::kInput, Array::filled(HQ_INT32, {3}, 1)});
      refuses_case(bad, HQ_ERROR_VALUE, "counts");
    }
  };
  for (const Quantizing& how : {tiles, tensor_wide, by_given_scale(2)})
    refuses_counts({norm, gated}, how);
  for (const Shape& shape : {Shape{3}, {3, 32}, {3, 3, 3, 32}})
    refuses_counts(both_producers(HQ_BF16, shape), rows);
}

}  // namespace
