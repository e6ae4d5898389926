#include "quantization.h"

#include <nanobind/stl/string_view.h>

#include "single.h"

namespace halquant::python {
namespace {

// The places of the options.
constexpr int kFormat = 0;
constexpr int kBlockRows = 1;
constexpr int kBlockColumns = 2;
constexpr int kRule = 3;
constexpr int kAmaxFloor = 4;
constexpr int kScaleMax = 5;
constexpr int kScaleLayout = 6;
constexpr int kScale = 7;
constexpr int kGlobalScale = 8;
constexpr int kCounts = 9;

}  // namespace

Quantization::Quantization(Call& call, const nb::args& given)
    : call_(call),
      format_(format_named(nb::cast<std::string_view>(given[kFormat]))),
      scale_(call.optional_input("scale", given[kScale], Layout::kAny)),
      global_scale_(call.optional_input("global_scale", given[kGlobalScale], Layout::kAny)),
      counts_(call.optional_input("counts", given[kCounts], Layout::kAny)) {
  options_.format = format_.id;
  options_.block = {nb::cast<int32_t>(given[kBlockRows]), nb::cast<int32_t>(given[kBlockColumns])};
  options_.rule = nb::cast<hq_rule>(given[kRule]);
  options_.amax_floor = single(nb::cast<double>(given[kAmaxFloor]));
  if (const nb::handle scale_max = given[kScaleMax]; !scale_max.is_none()) {
    options_.scale_max = single(nb::cast<double>(scale_max));
    // To the runtime, 0 asks for the default.
    if (options_.scale_max == 0) {
      throw nb::value_error("scale_max is 0; it must be at least 4, or None");
    }
  }
  options_.scale_layout = nb::cast<hq_scale_layout>(given[kScaleLayout]);
  options_.scale = scale_.if_given();
  options_.global_scale = global_scale_.if_given();
  options_.counts = counts_.if_given();
}

Array Quantization::input(Call& call, nb::handle values, const nb::args& given) {
  const hq_block block{nb::cast<int32_t>(given[kBlockRows]),
                       nb::cast<int32_t>(given[kBlockColumns])};
  const bool transposes =
      given[kScale].is_none() && given[kCounts].is_none() &&
      format_named(nb::cast<std::string_view>(given[kFormat])).transposes(block);
  return transposes ? call.input_in_either_order("x", values) : call.input("x", values);
}

Quantized Quantization::allocate(const hq_tensor& x,
                                 decltype(&hq_quantize_outputs) describe) const {
  hq_tensor codes;
  hq_tensor scales;
  call_.check(describe(&x, &options_, &codes, &scales));
  return {call_.allocate(codes), call_.allocate(scales)};
}

Quantized Quantization::outputs(nb::handle codes, nb::handle scales) {
  // The layouts of f32 scales are only shapes and strides, which `scales` already has.
  if (format_.scales == HQ_F32 && options_.scale_layout != HQ_SCALES_SWIZZLED) {
    options_.scale_layout = HQ_SCALES_PLAIN;
  }
  return {
      call_.output("codes", codes, format_.codes),
      call_.output("scales", scales, format_.has_byte_scales() ? format_.scales : kForeignDType)};
}

const hq_quantize_options& Quantization::options_with(const hq_tensor& workspace) {
  if (workspace.sizes[0] > 0) {
    workspace_ = call_.allocate_workspace(workspace);
    options_.workspace = &workspace_.tensor;
  }
  return options_;
}

const hq_quantize_options& Quantization::options_for(const hq_tensor& values) {
  hq_tensor workspace;
  call_.check(hq_quantize_workspace(&values, &options_, &workspace));
  return options_with(workspace);
}

}  // namespace halquant::python
