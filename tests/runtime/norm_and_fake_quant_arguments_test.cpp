// What only RMSNorm, affine fake quantization and QAT refuse. arguments_test.cpp has the rest.
#include <cmath>
#include <halquant/halquant.hpp>

#include "tests/support/patterns.h"
#include "tests/support/refusals.h"
#include "tests/support/static_inputs.h"

namespace {

using namespace support;

constexpr float kNotFinite[] = {INFINITY, -INFINITY, NAN};
constexpr float kBadEpsilons[] = {-1, -0x1p-149F, INFINITY, NAN};

class NormAndFakeQuantArguments : public RefusalTest {
 protected:
  template <typename Options, typename Field>
  void refuses_field(const CaseWith<Options>& good, Field Options::* field,
                     std::type_identity_t<Field> value, const char* name,
                     hq_status status = HQ_ERROR_VALUE) {
    const auto call_with = [&](const Options& changed) { return good.call_with(&changed); };
    field_checker(good, good.options, call_with)(field, value, name, status);
  }

  void refuses_operand(const Case& good, const char* name, hq_dtype dtype, const Shape& shape,
                       hq_status status) {
    Trial trial(context, good.with_values(name, Array::filled(dtype, shape, 1)));
    expect_refusal(trial, status, name);
  }

  void refuses_shapes(const Case& good, const char* name, const std::vector<Shape>& shapes) {
    for (const Shape& shape : shapes) {
      refuses_operand(good, name, good.values(name).dtype(), shape, HQ_ERROR_VALUE);
    }
  }

  void refuses_dtype(const Case& good, const char* name, hq_dtype dtype) {
    refuses_operand(good, name, dtype, good.values(name).shape(), HQ_ERROR_DTYPE);
  }

  void refuses_strides(const Case& good, const char* name, const Shape& strides) {
    Trial trial(context, good.with_strides(name, strides));
    expect_refusal(trial, HQ_ERROR_LAYOUT, name);
  }

  template <typename Test>
  void for_each_operator(const Test& test) {
    test(norm);
    for (const size_t pass : {kForward, kBackward}) {
      test(affine_by_channel[pass]);
      test(affine_by_tensor[pass]);
      test(qat_by_channel[pass]);
      test(qat_by_tensor[pass]);
      test(qat_by_group[pass]);
    }
  }

  // All with the default options.
  const Array x = normal(HQ_BF16, {40, 256});
  const CaseWith<RmsNormOptions> norm =
      rms_norm_case(rms_norm_inputs(x, {HQ_BF16, HQ_BF16, HQ_F32, HQ_INT8}), HQ_INT8);
  const PerChannelOptions bytes = per_channel_options(0, 0, 255);
  const Passes<PerChannelOptions> affine_by_channel =
      affine_cases(affine_inputs(x, bytes, HQ_INT32), bytes);
  const Passes<PerTensorOptions> affine_by_tensor =
      affine_cases({x, gradient_for(x)}, per_tensor_options(1, 0, HQ_INT32, 0, 255));
  const Passes<SymmetricOptions> qat_by_channel = qat_per_channel_cases(
      per_channel_inputs(x, symmetric_options(), HQ_BF16), symmetric_options());
  const Passes<SymmetricOptions> qat_by_tensor =
      qat_per_tensor_cases(per_tensor_inputs(x, 0.01F, HQ_BF16), symmetric_options());
  const Passes<AsymmetricOptions> qat_by_group = qat_per_group_cases(
      per_group_inputs(x, asymmetric_options(128), HQ_BF16, HQ_BF16), asymmetric_options(128));
};

HQ_INSTANTIATE_ON(NormAndFakeQuantArguments, all_targets());

TEST_P(NormAndFakeQuantArguments, NoOptionsMeanTheDefaults) {
  for_each_operator(
      [&](const auto& good) { check({good.label, good.call_with(nullptr), good.operands}); });
}

TEST_P(NormAndFakeQuantArguments, StructsOfOtherVersions) {
  for_each_operator([&]<typename Options>(const CaseWith<Options>& good) {
    checks_struct_size(good, good.options,
                       [&](const Options* given) { return good.call_with(given); });
    refuses_field(good, &Options::reserved, 1, "reserved", HQ_ERROR_UNSUPPORTED);
  });
}

TEST_P(NormAndFakeQuantArguments, ElementwiseTensorsUnlikeTheFirst) {
  for_each_operator([&](const Case& good) {
    for (const char* name : {"y", "dy", "dx", "g", "dw"}) {
      if (!good.has(name)) continue;
      refuses_dtype(good, name, HQ_F32);
      refuses_shapes(good, name, {{256, 40}, {1, 40, 256}, {1, 256}});
    }
  });
}

TEST_P(NormAndFakeQuantArguments, BadForRmsNorm) {
  for (const float bad : kBadEpsilons)
    refuses_field(norm, &RmsNormOptions::epsilon, bad, "epsilon");
  refuses_shapes(norm, "x", {{}});
  for (const char* name : {"gamma", "beta"}) {
    refuses_shapes(norm, name, {{}, {255}, {257}, {256, 1}, {2, 256}, {1, 1, 256}});
    refuses_dtype(norm, name, HQ_F16);
    refuses_strides(norm, name, {2});
  }
  for (const char* name : {"scale", "offset"}) {
    refuses_shapes(norm, name, {{0}, {2}, {1, 256}});
    refuses_dtype(norm, name, HQ_INT32);
  }
  refuses_dtype(norm, "scale", HQ_INT8);
}

TEST_P(NormAndFakeQuantArguments, BadForAffinePerChannel) {
  for (const auto& good : affine_by_channel) {
    for (const int32_t axis : {-3, 2, INT32_MIN, INT32_MAX}) {
      refuses_field(good, &PerChannelOptions::axis, axis, "axis");
    }
    refuses_field(good, &PerChannelOptions::axis, 1, "scale");
    refuses_field(good, &PerChannelOptions::quant_min, 256, "quant_min");
    for (const char* name : {"scale", "zero_point"}) {
      refuses_shapes(good, name, {{}, {1}, {39}, {41}, {40, 1}});
      refuses_dtype(good, name, HQ_BF16);
    }
  }
}

TEST_P(NormAndFakeQuantArguments, BadForAffinePerTensor) {
  for (const auto& good : affine_by_tensor) {
    refuses_field(good, &PerTensorOptions::quant_max, -1, "quant_max");
    for (const float zero_point : {-1.0F, 256.0F, 0.5F, INFINITY, NAN}) {
      refuses_field(good, &PerTensorOptions::zero_point, zero_point, "zero_point");
    }
    for (const hq_dtype dtype : {0, int{HQ_INT8}, int{HQ_F16}}) {
      refuses_field(good, &PerTensorOptions::zero_point_dtype, dtype, "zero_point_dtype");
    }
  }
}

// To look at a tensor on a GPU, the call would have to wait for it.
TEST_P(NormAndFakeQuantArguments, AZeroPointOutOfRangeIsRefusedOnTheCpuAlone) {
  for (const hq_dtype dtype : kZeroPointTypes) {
    std::vector<float> outside{-1, 256};
    if (dtype != HQ_INT32) outside.insert(outside.end(), {-0x1p-24F, 255.125F, INFINITY, NAN});
    for (const float zero_point : outside) {
      AffineInputs in = affine_inputs(x, bytes, dtype);
      in.zero_point.set_value(0, 0);
      in.zero_point.set_value(1, 255);
      check_each(affine_cases(in, bytes));
      in.zero_point.set_value(39, zero_point);
      for (const Case& pass : affine_cases(in, bytes)) {
        for (const int64_t stride : {1, 2}) {
          Trial trial(context, pass.with_strides("zero_point", {stride}));
          if (context.device.type == HQ_CPU) {
            expect_refusal(trial, HQ_ERROR_VALUE, "zero_point");
          } else {
            check(trial);
          }
        }
      }
    }
  }
}

TEST_P(NormAndFakeQuantArguments, BadForSymmetricQat) {
  for (const auto& passes : {qat_by_channel, qat_by_tensor}) {
    for (const auto& good : passes) {
      for (const float bad : kBadEpsilons) refuses_field(good, &SymmetricOptions::eps, bad, "eps");
      for (const float bad : kNotFinite) {
        refuses_field(good, &SymmetricOptions::min_v, bad, "min_v");
        refuses_field(good, &SymmetricOptions::max_v, bad, "max_v");
      }
      refuses_field(good, &SymmetricOptions::min_v, 127.5F, "min_v");
      const int64_t scales = good.values("scale").count();
      refuses_shapes(good, "scale", {{scales}, {scales, 2}, {41 - scales, 1}});
      refuses_shapes(good, "weight", {{40 * 256}, {1, 40, 256}});
      refuses_dtype(good, "scale", HQ_F16);
    }
    refuses_dtype(passes[kBackward], "dscale", HQ_F32);
  }
}

TEST_P(NormAndFakeQuantArguments, BadForAsymmetricQat) {
  for (const auto& good : qat_by_group) {
    // 80 and 512 divide the count of the weights, but not a row.
    for (const int64_t size : {0, -128, 80, 100, 512}) {
      refuses_field(good, &AsymmetricOptions::group_size, size, "group_size");
    }
    refuses_field(good, &AsymmetricOptions::group_size, 64, "scale");
    for (const int32_t bit : {-1, 1, 9}) refuses_field(good, &AsymmetricOptions::bit, bit, "bit");
    for (const float bad : kBadEpsilons) {
      refuses_field(good, &AsymmetricOptions::eps, bad, "eps");
      refuses_field(good, &AsymmetricOptions::clip_val, bad, "clip_val");
    }
    refuses_field(good, &AsymmetricOptions::clip_val, 0, "clip_val");
    for (const char* name : {"scale", "offset"}) {
      refuses_shapes(good, name, {{80}, {40, 2}, {81, 1}});
      refuses_dtype(good, name, HQ_F16);
    }
  }
  for (const char* name : {"dscale", "doffset"})
    refuses_dtype(qat_by_group[kBackward], name, HQ_F32);
}

TEST_P(NormAndFakeQuantArguments, ThePerTensorBackwardNeedsContiguousTensorsAndRoom) {
  const Case& good = qat_by_tensor[kBackward];
  for (const char* name : {"g", "weight", "dw"}) refuses_strides(good, name, {272, 1});
  refuses_shapes(good, "workspace", {{}, {0}, {1}, {2, 1}});
  refuses_dtype(good, "workspace", HQ_BF16);
  refuses_strides(good, "workspace", {2});
}

TEST(QatWorkspace, NeedsAMatrixAndAPlaceForTheResult) {
  const auto describe = hq_qat_symmetric_per_tensor_backward_workspace;
  const halquant::Tensor matrix(nullptr, HQ_F32, {4, 4});
  const halquant::Tensor vector(nullptr, HQ_F32, {4});
  halquant::Tensor workspace;
  EXPECT_TRUE(failed_with(describe(nullptr, &workspace), HQ_ERROR_VALUE, "weight"));
  EXPECT_TRUE(failed_with(describe(&vector, &workspace), HQ_ERROR_VALUE, "weight"));
  EXPECT_TRUE(failed_with(describe(&matrix, nullptr), HQ_ERROR_VALUE, "workspace"));
}

}  // namespace
