// What a format or a scale for the tensor refuses. arguments_test.cpp has what all calls refuse.
#include <algorithm>

#include "tests/support/patterns.h"
#include "tests/support/refusals.h"
#include "tests/support/small_block_cases.h"
#include "tests/support/static_cases.h"

namespace {

using namespace support;
using Options = hq_quantize_options;

class FormatArguments : public RefusalTest {
 protected:
  Case quantize(const Options& options) const {
    return reference::has_small_blocks(options.format) ? small_block_case(x, options)
                                                       : quantize_case(x, options);
  }

  Case dequantize(const Options& options) const {
    return small_block_dequantize_case(
        reference::quantize_small_blocks(x, options, kSomeGlobalScale), options, HQ_F32);
  }

  void refuses_case(const Case& bad, hq_status status, const std::string& argument) {
    refuses(bad, bad.call, status, argument);
  }

  // The message must name the format too.
  void refuses_for(hq_format format, const Case& bad, const std::string& argument) {
    refuses_case(bad, HQ_ERROR_VALUE, argument);
    EXPECT_TRUE(failed_with(HQ_ERROR_VALUE, HQ_ERROR_VALUE, hq_format_name(format)))
        << to_string(bad);
  }

  template <typename Field>
  void lacks(const Options& base, Field Options::* field, std::type_identity_t<Field> value,
             const char* name) {
    Options options = base;
    options.*field = value;
    Case bad = quantize(base);
    bad.call = quantize_call(options);
    refuses_for(base.format, bad, name);
  }

  static Case with_number(Case test_case, const char* name) {
    test_case.operands.push_back({name, Role::kInput, Array::of_values(HQ_F32, {2})});
    return test_case;
  }

  static Case without(Case test_case, const std::string& name) {
    std::erase_if(test_case.operands, [&](const Operand& operand) { return operand.name == name; });
    return test_case;
  }

  void refuses_shapes(const Case& good, const char* name, const std::vector<Shape>& shapes) {
    for (const Shape& shape : shapes) {
      refuses_case(good.with_values(name, random_bits(good.values(name).dtype(), shape)),
                   HQ_ERROR_VALUE, name);
    }
  }

  void refuses_dtype(const Case& good, const char* name, hq_dtype dtype) {
    refuses_case(good.with_values(name, random_bits(dtype, good.values(name).shape())),
                 HQ_ERROR_DTYPE, name);
  }

  const Array x = normal(HQ_BF16, {6, 320});
};

HQ_INSTANTIATE_ON(FormatArguments, all_targets());

TEST_P(FormatArguments, AnOddWidthInFourBits) {
  for (const hq_format format : {HQ_MXFP4, HQ_NVFP4, HQ_INT4}) {
    const Options options = small_block_options(format);
    for (const int64_t width : {319, 321}) {
      Case bad = quantize(options).with_values("x", normal(HQ_BF16, {6, width}));
      refuses_for(format, bad, "even");
      bad.call = [&](const hq_context*, const Tensors& tensor) {
        Options complete = options;
        complete.global_scale = tensor("global_scale");
        halquant::Quantized out;
        return hq_quantize_outputs(tensor("x"), &complete, &out.codes, &out.scales);
      };
      refuses_for(format, bad, "even");
    }
    refuses_shapes(dequantize(options), "y", {{6, 319}, {6, 321}, {6, 160}});
  }
}

TEST_P(FormatArguments, AGlobalScaleIsForNvfp4AndOnlyForIt) {
  const Options nvfp4 = small_block_options(HQ_NVFP4);
  for (const Case& good : {quantize(nvfp4), dequantize(nvfp4)}) {
    refuses_for(HQ_NVFP4, without(good, "global_scale"), "global_scale");
  }
  for (const hq_format format : {HQ_MXFP8, HQ_MXFP4, HQ_INT4}) {
    const Options options = small_block_options(format);
    for (const Case& good : {quantize(options), dequantize(options)}) {
      refuses_for(format, with_number(good, "global_scale"), "global_scale");
    }
  }
  const Case rows = quantize(quantize_options(kWholeRow));
  for (const Case& good : {rows, dequantize_case(quantized_in(rows), kWholeRow, HQ_F32)}) {
    refuses_for(HQ_E4M3, with_number(good, "global_scale"), "global_scale");
  }
}

TEST_P(FormatArguments, ABlockThatTheFormatLacks) {
  const hq_block blocks[] = {kWholeTensor, kWholeRow,   {1, 16},       {1, 32},
                             {1, 64},      kBlock1x128, kBlock128x128, {32, 32}};
  const std::map<hq_format, std::set<std::string>> taken{
      {HQ_E4M3, {"tensor", "row", "1x128", "128x128"}},
      {HQ_HIF8, {"tensor", "row"}},
      {HQ_INT8, {"tensor", "row"}},
      {HQ_MXFP8, {"1x32"}},
      {HQ_MXFP4, {"1x32"}},
      {HQ_NVFP4, {"1x16"}},
      {HQ_INT4, {"1x32", "1x64", "1x128"}}};
  for (const auto& [format, names] : taken) {
    for (const hq_block block : blocks) {
      if (names.contains(name_of(block))) continue;
      Options options = small_block_options(format);
      lacks(options, &Options::block, block, "block");
      if (!reference::has_small_blocks(format)) continue;
      Case bad = dequantize(options);
      options.block = block;
      bad.call = dequantize_call(inverse_of(options));
      refuses_for(format, bad, "block");
    }
  }
}

TEST_P(FormatArguments, ARuleThatTheFormatLacks) {
  for (const hq_rule rule : kRules) {
    for (const hq_format format : kSmallBlockFormats) {
      lacks(small_block_options(format), &Options::rule, rule, "rule");
    }
  }
  for (const hq_rule rule : kMxRules) {
    for (const hq_format format : std::vector<hq_format>{HQ_E4M3, HQ_INT8, HQ_NVFP4, HQ_INT4}) {
      lacks(small_block_options(format), &Options::rule, rule, "rule");
    }
  }
}

TEST_P(FormatArguments, OptionsOfF32ScalesWithAnotherFormat) {
  for (const hq_format format : kSmallBlockFormats) {
    const halquant::QuantizeOptions options(format);
    lacks(options, &Options::amax_floor, 1e-4F, "amax_floor");
    lacks(options, &Options::scale_max, 5, "scale_max");
    refuses_for(format, with_number(quantize(options), "scale"), "scale");
  }
}

TEST_P(FormatArguments, ALayoutThatTheFormatLacks) {
  for (const hq_format format : kSmallBlockFormats) {
    for (const hq_scale_layout layout : {HQ_SCALES_SCALED_MM, HQ_SCALES_DEEPGEMM}) {
      lacks(small_block_options(format), &Options::scale_layout, layout, "scale_layout");
    }
  }
  for (const Options& options : {small_block_options(HQ_INT4), quantize_options(kWholeRow),
                                 quantize_options(kBlock1x128), quantize_options(kWholeTensor)}) {
    lacks(options, &Options::scale_layout, HQ_SCALES_SWIZZLED, "scale_layout");
  }
  Options int4 = small_block_options(HQ_INT4);
  Case bad = dequantize(int4);
  int4.scale_layout = HQ_SCALES_SWIZZLED;
  bad.call = dequantize_call(inverse_of(int4));
  refuses_for(HQ_INT4, bad, "scale_layout");
}

TEST_P(FormatArguments, OptionsOfAMeasurementWithAGivenScale) {
  const auto refuses_field = field_checker(
      given_scale_case(x, 2, HQ_E4M3), Options(HQ_QUANTIZE_OPTIONS_FOR(HQ_E4M3)), quantize_call);
  for (const hq_block block : kBlocks) refuses_field(&Options::block, block, "block");
  for (const hq_rule rule : {HQ_RULE_MULTIPLY, HQ_RULE_POW2})
    refuses_field(&Options::rule, rule, "rule");
  refuses_field(&Options::amax_floor, 1e-4F, "amax_floor");
  refuses_field(&Options::scale_max, 5.0F, "scale_max");
}

TEST_P(FormatArguments, AScaleThatIsNotOneF32) {
  const Options nvfp4 = small_block_options(HQ_NVFP4);
  for (const Case& good : {given_scale_case(x, 2, HQ_E4M3), quantize(nvfp4), dequantize(nvfp4),
                           global_scale_case(x)}) {
    const char* name = good.has("scale") ? "scale" : "global_scale";
    refuses_shapes(good, name, {{0}, {2}, {6, 1}});
    refuses_dtype(good, name, HQ_BF16);
  }
  const Case measured = quantize(quantize_options(kWholeTensor));
  for (const Case& good : {measured, given_scale_case(x, 2, HQ_E4M3),
                           dequantize_case(quantized_in(measured), kWholeTensor, HQ_F32)}) {
    refuses_shapes(good, "scales", {{0}, {2}, {6}});
  }
}

TEST_P(FormatArguments, CodesOrScalesOfAnotherFormat) {
  for (const hq_format format : kSmallBlockFormats) {
    const Options options = small_block_options(format);
    for (const Case& good : {quantize(options), dequantize(options)}) {
      refuses_dtype(good, "codes", format == HQ_INT4 ? HQ_E2M1X2 : HQ_INT4X2);
      refuses_dtype(good, "scales", reference::is_mx(format) ? HQ_E4M3 : HQ_E8M0);
      const int64_t across = good.values("scales").columns();
      refuses_shapes(good, "scales",
                     {{6, across + 1}, {8, across}, {across, 6}, {6 * across}, {128, 12}});
    }
    refuses_shapes(quantize(options), "codes", {{6, format == HQ_MXFP8 ? 160 : 320}});
  }
  refuses_dtype(quantize(small_block_options(HQ_INT4)), "scales", HQ_F32);
}

TEST_P(FormatArguments, DtypesThatTellNoFormat) {
  Case untold = dequantize(small_block_options(HQ_MXFP4));
  untold.call = dequantize_call(halquant::DequantizeOptions(0));
  refuses_dtype(untold, "scales", HQ_F32);
  refuses_dtype(untold, "codes", HQ_INT32);
  for (const hq_format unknown : std::vector<hq_format>{-1, HQ_E8M0, HQ_E2M1X2, 1000}) {
    refuses(untold, dequantize_call(halquant::DequantizeOptions(unknown)), HQ_ERROR_VALUE,
            "format");
  }
}

TEST_P(FormatArguments, SwizzledScalesOfAnotherShapeOrWithGaps) {
  const Options options = small_block_options(HQ_MXFP8, HQ_RULE_DEFAULT, HQ_SCALES_SWIZZLED);
  for (const Case& good : {quantize(options), dequantize(options)}) {
    refuses_shapes(good, "scales", {{6, 10}, {128, 10}, {6, 12}, {256, 12}, {128, 16}, {128 * 12}});
    for (const Shape& strides : {Shape{16, 1}, {1, 128}, {24, 2}, {-12, 1}}) {
      refuses_case(good.with_strides("scales", strides), HQ_ERROR_LAYOUT, "scales");
    }
  }
}

TEST_P(FormatArguments, AWorkspaceThatIsTooShortOrNoVectorOfF32) {
  const Array large = normal(HQ_BF16, {9, 8192});
  for (const Case& good :
       {quantize_case(large, quantize_options(kWholeTensor)), global_scale_case(large)}) {
    const int64_t length = good.values("workspace").count();
    refuses_shapes(good, "workspace", {{}, {0}, {length - 1}, {length, 1}});
    refuses_dtype(good, "workspace", HQ_BF16);
    refuses_case(good.with_strides("workspace", {2}), HQ_ERROR_LAYOUT, "workspace");

    // Rows with gaps need more of it.
    Case strided = good.with_row_gap(16);
    strided.fit_workspace();
    strided.describe_workspace = nullptr;
    refuses_shapes(strided, "workspace", {{strided.values("workspace").count() - 1}});
  }
}

TEST_P(FormatArguments, OnlyQuantizeTakesFourBitCodes) {
  for (const hq_dtype dtype : {HQ_E8M0, HQ_E2M1X2, HQ_INT4X2}) {
    for (const Case& good : {encode_case(x, HQ_E4M3), static_operators_on(x).front()}) {
      refuses_dtype(good, "codes", dtype);
    }
  }
}

}  // namespace
