// The parts of the C ABI that run no kernel, its use from C, and the C++ wrapper.
#include <array>
#include <cstddef>
#include <halquant/halquant.hpp>
#include <thread>

#include "tests/runtime/c_consumer.h"
#include "tests/support/refusals.h"

namespace {

using halquant::kCpu;
using halquant::Tensor;
using support::failed_with;
using support::Shape;

// abi/record.txt has every layout, but cannot be checked in a cross build.
static_assert(sizeof(hq_tensor) == 152 && offsetof(hq_tensor, sizes) == 24);
static_assert(offsetof(hq_context, stream) == 16 && offsetof(hq_context, observer_state) == 64);
static_assert(offsetof(hq_quantize_options, scale_layout) == 32);
static_assert(offsetof(hq_quantize_options, workspace) == 56);
static_assert(offsetof(hq_quantize_options, counts) == 64);
static_assert(sizeof(hq_quantize_rms_norm_options) == 16);
static_assert(offsetof(hq_quantize_rms_norm_options, gamma_offset) == 12);
static_assert(sizeof(hq_quantize_swiglu_options) == 16);
static_assert(offsetof(hq_quantize_swiglu_options, has_limit) == 12);
static_assert(offsetof(hq_dequantize_options, block) == 8);
static_assert(offsetof(hq_dequantize_options, global_scale) == 24);
static_assert(offsetof(hq_fp8_quant_blockwise_options, output_type) == 40);
static_assert(sizeof(hq_rms_norm_quant_options) == 16);
static_assert(offsetof(hq_rms_norm_quant_options, epsilon) == 8);
static_assert(sizeof(hq_per_channel_affine_options) == 32);
static_assert(offsetof(hq_per_channel_affine_options, axis) == 24);
static_assert(sizeof(hq_per_tensor_affine_options) == 40);
static_assert(offsetof(hq_per_tensor_affine_options, zero_point_dtype) == 32);
static_assert(sizeof(hq_qat_symmetric_options) == 24);
static_assert(offsetof(hq_qat_symmetric_options, max_v) == 16);
static_assert(sizeof(hq_qat_asymmetric_options) == 32);
static_assert(offsetof(hq_qat_asymmetric_options, clip_val) == 24);

constexpr std::array kValues{1.625F, 1.21875F};
constexpr std::array<uint8_t, 2> kPow2Codes{0x7D, 0x7A};
constexpr std::array kRestored{1.625F, 1.25F};

TEST(Abi, WorksFromC99) {
  std::array<uint8_t, 2> codes{};
  std::array<float, 2> restored{};
  ASSERT_EQ(round_trip_in_c(kValues.data(), codes.data(), restored.data()), HQ_OK)
      << hq_last_error();
  EXPECT_EQ(codes, kPow2Codes);
  EXPECT_EQ(restored, kRestored);
  EXPECT_EQ(blockwise_defaults_in_c().struct_size, sizeof(hq_fp8_quant_blockwise_options));
}

TEST(Abi, QuantizesToFourBitsFromC99) {
  const std::array values{-21.0F, 8.0F};
  uint8_t codes = 0;
  std::array<float, 2> restored{};
  ASSERT_EQ(nvfp4_round_trip_in_c(values.data(), &codes, restored.data()), HQ_OK)
      << hq_last_error();
  EXPECT_EQ(codes, 0x4F);
  EXPECT_EQ(restored, (std::array{-21.0F, 7.0F}));
}

TEST(Abi, QuantizesTheResultOfAProducerFromC99) {
  using Codes = std::array<int8_t, 2>;
  const std::array values{1.0F, -1.0F};
  const std::array gamma{254.0F, 10.0F};
  std::array residual{3.0F, -3.0F};
  Codes codes{};
  float scale = 0;
  ASSERT_EQ(add_and_norm_in_c(values.data(), gamma.data(), residual.data(), codes.data(), &scale),
            HQ_OK)
      << hq_last_error();
  EXPECT_EQ(residual, (std::array{4.0F, -4.0F}));
  EXPECT_EQ(codes, Codes({127, -5}));
  EXPECT_EQ(scale, 2);

  // From 20 on, the SiLU of a gate is that gate.
  const std::array gates_and_ups{500.0F, 32.0F, -4.0F, 2.0F};
  ASSERT_EQ(swiglu_in_c(gates_and_ups.data(), 127, codes.data(), &scale), HQ_OK) << hq_last_error();
  EXPECT_EQ(codes, Codes({-127, 16}));
  EXPECT_EQ(scale, 4);
}

TEST(Abi, NamesEachFormat) {
  const std::pair<hq_format, const char*> formats[] = {
      {HQ_E4M3, "e4m3"},   {HQ_E5M2, "e5m2"},   {HQ_HIF8, "hif8"},    {HQ_INT8, "int8"},
      {HQ_MXFP8, "mxfp8"}, {HQ_MXFP4, "mxfp4"}, {HQ_NVFP4, "nvfp4"},  {HQ_INT4, "int4"},
      {0, nullptr},        {HQ_F32, nullptr},   {HQ_E2M1X2, nullptr}, {1000, nullptr}};
  for (const auto& [format, name] : formats) EXPECT_STREQ(hq_format_name(format), name);
}

TEST(Abi, NamesAndSizesEachDtype) {
  const std::tuple<hq_dtype, const char*, int> dtypes[] = {
      {HQ_F32, "f32", 32},      {HQ_F16, "f16", 16},      {HQ_BF16, "bf16", 16},
      {HQ_E4M3, "e4m3", 8},     {HQ_E5M2, "e5m2", 8},     {HQ_HIF8, "hif8", 8},
      {HQ_INT8, "int8", 8},     {HQ_INT32, "int32", 32},  {HQ_E8M0, "e8m0", 8},
      {HQ_E2M1X2, "e2m1x2", 8}, {HQ_INT4X2, "int4x2", 8}, {0, nullptr, 0},
      {-1, nullptr, 0},         {1000, nullptr, 0}};
  for (const auto& [dtype, name, bits] : dtypes) {
    EXPECT_STREQ(hq_dtype_name(dtype), name);
    EXPECT_EQ(hq_dtype_bits(dtype), bits) << dtype;
  }
}

TEST(Abi, ReportsTheProjectsVersion) { EXPECT_STREQ(hq_version(), HALQUANT_VERSION); }

TEST(Abi, DescribesAndMeasuresTensors) {
  Tensor tensor(nullptr, HQ_F16, {2, 3, 5});
  EXPECT_EQ(Shape(tensor.strides, tensor.strides + 3), Shape({15, 5, 1}));
  EXPECT_EQ(tensor.bytes(), 60U);
  tensor.strides[0] = 100;
  EXPECT_EQ(tensor.bytes(), 230U);
  EXPECT_EQ(Tensor(nullptr, HQ_F32, {4, 0}).bytes(), 0U);
  EXPECT_EQ(Tensor(nullptr, HQ_F32, std::span<const int64_t>()).bytes(), 4U);
}

TEST(Abi, RefusesToDescribeAnImpossibleTensor) {
  hq_tensor tensor;
  const auto init = [&](hq_dtype dtype, const Shape& sizes) {
    return hq_tensor_init(&tensor, nullptr, dtype, kCpu, static_cast<int32_t>(sizes.size()),
                          sizes.data());
  };
  EXPECT_TRUE(failed_with(init(0, {1}), HQ_ERROR_DTYPE, "dtype"));
  EXPECT_TRUE(failed_with(init(HQ_F32, Shape(HQ_MAX_RANK + 1, 1)), HQ_ERROR_VALUE, "rank"));
  EXPECT_TRUE(failed_with(init(HQ_F32, {2, -1}), HQ_ERROR_VALUE, "sizes"));
  EXPECT_TRUE(failed_with(init(HQ_F32, Shape(2, int64_t{1} << 40)), HQ_ERROR_VALUE, "sizes"));
  EXPECT_TRUE(failed_with(hq_tensor_init(&tensor, nullptr, HQ_F32, kCpu, 1, nullptr),
                          HQ_ERROR_VALUE, "sizes"));
}

TEST(Abi, RefusesANullPlaceForAResult) {
  Tensor x(nullptr, HQ_F32, {4, 128});
  Tensor out;
  const auto expect_named = [](hq_status status, const char* name) {
    EXPECT_TRUE(failed_with(status, HQ_ERROR_VALUE, name));
  };
  expect_named(hq_tensor_init(nullptr, nullptr, HQ_F32, kCpu, 2, x.sizes), "tensor");
  expect_named(hq_tensor_bytes(&x, nullptr), "bytes");
  expect_named(hq_target_device_type(hq_target_name(0), nullptr), "type");
  expect_named(hq_context_target(nullptr, nullptr), "target");
  expect_named(hq_context_threads(nullptr, nullptr), "threads");
  expect_named(hq_quantize_outputs(&x, nullptr, nullptr, &out), "codes");
  expect_named(hq_quantize_workspace(&x, nullptr, nullptr), "workspace");
  expect_named(hq_quantize_rms_norm_workspace(&x, nullptr, nullptr, nullptr), "workspace");
  expect_named(hq_quantize_swiglu_workspace(&x, nullptr, nullptr), "workspace");
  expect_named(hq_quantize_swiglu_outputs(&x, nullptr, &out, nullptr), "scales");
  expect_named(hq_global_scale_workspace(&x, nullptr), "workspace");
  expect_named(hq_fp8_quant_outputs(&x, nullptr, &out), "scales");
  expect_named(hq_fp8_quant_blockwise_outputs(&x, nullptr, &out, nullptr, nullptr, nullptr),
               "scales");
}

TEST(Abi, EachThreadHasItsOwnMessage) {
  hq_device_type type = HQ_CPU;
  const hq_status status = hq_target_device_type("here", &type);
  std::jthread([&] {
    EXPECT_STREQ(hq_last_error(), "");
    EXPECT_TRUE(failed_with(hq_target_device_type("there", &type), HQ_ERROR_UNAVAILABLE, "there"));
  }).join();
  ASSERT_EQ(hq_target_device_type(hq_target_name(0), &type), HQ_OK);
  EXPECT_TRUE(failed_with(status, HQ_ERROR_UNAVAILABLE, "here"));
}

TEST(Abi, ReportsTheThreadsInUse) {
  halquant::Context context;
  EXPECT_GE(context.chosen_threads(), 1);
  EXPECT_LE(context.chosen_threads(), std::thread::hardware_concurrency());
  context.threads = 1;
  EXPECT_EQ(context.chosen_threads(), 1);
}

class Wrapper : public testing::Test {
 protected:
  halquant::Quantized placed(const halquant::Quantized& described) {
    EXPECT_LE(described.scales.bytes(), sizeof(scales));
    return {described.codes.over(codes.data()), described.scales.over(scales.data())};
  }

  const halquant::Context context;
  const Tensor x{kValues.data(), HQ_F32, {1, 2}};
  std::array<uint8_t, 2> codes{};
  std::array<float, 4> scales{};
};

TEST_F(Wrapper, QuantizesAndDequantizes) {
  halquant::QuantizeOptions options;
  options.rule = HQ_RULE_POW2;
  const halquant::Quantized out = placed(halquant::quantize_outputs(x, options));
  halquant::quantize(context, x, out, options);
  EXPECT_EQ(codes, kPow2Codes);
  std::array<float, 2> restored{};
  halquant::dequantize(context, out, x.over(restored.data()));
  EXPECT_EQ(restored, kRestored);
}

TEST_F(Wrapper, MeasuresAGlobalScale) {
  const Tensor workspace = halquant::global_scale_workspace(x);
  ASSERT_LE(workspace.bytes(), sizeof(scales));
  float global_scale = 0;
  halquant::global_scale(context, x, Tensor(&global_scale, HQ_F32, {1}),
                         workspace.over(scales.data()));
  EXPECT_EQ(global_scale, 2688 / kValues[0]);
}

TEST_F(Wrapper, RunsTheOtherOperators) {
  using Codes = decltype(codes);
  halquant::fp8_quant(context, x, placed(halquant::fp8_quant_outputs(x)));
  EXPECT_EQ(codes, Codes({0x7E, 0x7A}));
  halquant::fp8_quant_blockwise(context, x,
                                {placed(halquant::fp8_quant_blockwise_outputs(x).direct), {}});
  EXPECT_EQ(codes, kPow2Codes);
  halquant::encode(context, x, Tensor(codes.data(), HQ_INT8, {1, 2}));
  EXPECT_EQ(codes, Codes({2, 1}));
}

TEST_F(Wrapper, ThrowsTheStatusAndTheMessage) {
  try {
    halquant::encode(context, x, Tensor(scales.data(), HQ_F32, {1, 2}));
    FAIL() << "f32 is not a code format";
  } catch (const halquant::Error& error) {
    EXPECT_TRUE(failed_with(error.status(), HQ_ERROR_DTYPE, "codes"));
    EXPECT_STREQ(error.what(), hq_last_error());
  }
}

// No two arguments hold the same values, so that a swap would show.
class NormAndFakeQuantWrapper : public testing::Test {
 protected:
  using Pair = std::array<float, 2>;

  static Tensor row(const Pair& values) { return {values.data(), HQ_F32, {1, 2}}; }
  static Tensor one(const float& value) { return {&value, HQ_F32, {1, 1}}; }

  const halquant::Context context;
  const Pair x{2.5F, 1000};
  const Pair g{3, 5};
  const float scale = 2;
  const float offset = 1;
  Pair out{};
  float dscale = 0;
};

TEST_F(NormAndFakeQuantWrapper, RunsRmsNorm) {
  const Pair signs{-4, 4};
  std::array<int8_t, 2> codes{};
  const Tensor result(codes.data(), HQ_INT8, {1, 2});
  halquant::rms_norm_quant(context, row(signs), row({6, 10}), {}, one(scale), one(offset), result);
  EXPECT_EQ(codes, (std::array<int8_t, 2>{-2, 6}));
  halquant::rms_norm_quant(context, row(signs), row({6, 10}), row({2, 20}), one(scale), one(offset),
                           result);
  EXPECT_EQ(codes, (std::array<int8_t, 2>{-1, 16}));
}

TEST_F(NormAndFakeQuantWrapper, RunsTheProducers) {
  using Codes = std::array<int8_t, 2>;
  Codes codes{};
  halquant::QuantizeOptions options(HQ_INT8);
  const halquant::Quantized result{Tensor(codes.data(), HQ_INT8, {1, 2}), one(dscale)};
  const Pair gamma{253, 9};
  Pair residual{3, -3};
  halquant::QuantizeRmsNormOptions norm;
  norm.epsilon = 0;
  norm.gamma_offset = 1;
  EXPECT_EQ(halquant::quantize_rms_norm_workspace(row(x), options, row(out)).bytes(), 0U);
  halquant::quantize_rms_norm(context, row({1, -1}), Tensor(gamma.data(), HQ_F32, {2}),
                              row(residual), result, options, norm, row(out));
  EXPECT_EQ(residual, Pair({4, -4}));
  EXPECT_EQ(out, Pair({254, -10}));
  EXPECT_EQ(codes, Codes({127, -5}));

  const std::array gates_and_ups{500.0F, 32.0F, -4.0F, 2.0F};
  const Tensor pairs(gates_and_ups.data(), HQ_F32, {1, 4});
  EXPECT_EQ(halquant::quantize_swiglu_outputs(pairs, options).codes.bytes(), 2U);
  std::vector<float> scratch(halquant::quantize_swiglu_workspace(pairs, options).sizes[0]);
  const Tensor workspace(scratch.data(), HQ_F32, {std::ssize(scratch)});
  options.workspace = &workspace;
  halquant::quantize_swiglu(context, pairs, result, options, halquant::QuantizeSwigluOptions(127));
  EXPECT_EQ(codes, Codes({-127, 16}));
}

TEST_F(NormAndFakeQuantWrapper, RunsAffine) {
  const Tensor scales(&scale, HQ_F32, {1});
  const Tensor zero_points(&offset, HQ_F32, {1});
  halquant::fake_quantize_per_channel_affine(context, row(x), scales, zero_points, row(out), {});
  EXPECT_EQ(out, Pair({2, 508}));
  halquant::fake_quantize_per_channel_affine_backward(context, row(g), row(x), scales, zero_points,
                                                      row(out), {});
  EXPECT_EQ(out, Pair({3, 0}));
  halquant::fake_quantize_per_tensor_affine(context, row(x), row(out), {});
  EXPECT_EQ(out, Pair({2, 255}));
  halquant::fake_quantize_per_tensor_affine_backward(context, row(g), row(x), row(out), {});
  EXPECT_EQ(out, Pair({3, 0}));
}

TEST_F(NormAndFakeQuantWrapper, RunsSymmetricQat) {
  halquant::qat_symmetric_per_channel(context, row(x), one(scale), row(out));
  EXPECT_EQ(out, Pair({2, 254}));
  halquant::qat_symmetric_per_channel_backward(context, row(g), row(x), one(scale), row(out),
                                               one(dscale));
  EXPECT_EQ(out, Pair({3, 0}));
  EXPECT_EQ(dscale, 3 * -0.25F + 5 * 127);

  float scratch = 0;
  const Tensor workspace = halquant::qat_symmetric_per_tensor_backward_workspace(row(x));
  halquant::qat_symmetric_per_tensor(context, row(x), one(1), row(out));
  EXPECT_EQ(out, Pair({2, 127}));
  halquant::qat_symmetric_per_tensor_backward(context, row(g), row(x), one(1), row(out),
                                              one(dscale), workspace.over(&scratch));
  EXPECT_EQ(out, Pair({3, 0}));
  EXPECT_EQ(dscale, 3 * -0.5F + 5 * 127);
}

TEST_F(NormAndFakeQuantWrapper, RunsAsymmetricQat) {
  halquant::QatAsymmetricOptions options;
  options.group_size = 2;
  halquant::qat_asymmetric_per_group(context, row(x), one(scale), one(offset), row(out), options);
  EXPECT_EQ(out, Pair({2, 16}));
  float doffset = 0;
  halquant::qat_asymmetric_per_group_backward(context, row(g), row(x), one(scale), one(offset),
                                              row(out), one(dscale), one(doffset), options);
  EXPECT_EQ(out, Pair({3, 0}));
  EXPECT_EQ(dscale, 3 * -0.25F + 5 * 7.5F);
  EXPECT_EQ(doffset, 5);
}

}  // namespace
