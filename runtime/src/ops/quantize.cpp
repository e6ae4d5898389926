// hq_quantize(): its options and its checks.
#include <bit>
#include <cmath>

#include "arguments.h"
#include "ops/quantization.h"
#include "ops/whole_tensor.h"

namespace hq {
namespace {

// By its bits, because a caller's flush-to-zero mode would hide a subnormal.
bool is_set(float option) { return std::bit_cast<uint32_t>(option) << 1 != 0; }

std::string rule_name(hq_rule rule) {
  return rule >= 0 && rule < std::ssize(kRuleNames) ? kRuleNames[rule] : text(rule);
}

hq_rule read_rule(const Format& format, hq_rule rule) {
  const bool has_rules = format.rules.size() > 0;
  if (rule == HQ_RULE_DEFAULT) return has_rules ? *format.rules.begin() : rule;
  if (std::ranges::count(format.rules, rule) > 0) return rule;
  if (!has_rules) {
    fail(HQ_ERROR_VALUE, "options.rule is ", rule_name(rule), "; ", format.name,
         " has one formula, so it must be the default");
  }
  fail(HQ_ERROR_VALUE, "options.rule is ", rule_name(rule), "; for ", format.name, " it must be ",
       list_choices(format.rules, rule_name));
}

ScaleRule read_scale_rule(const Format& format, const hq_quantize_options& options) {
  const hq_rule rule = read_rule(format, options.rule);
  if (options.scale != nullptr && rule != HQ_RULE_DIVIDE) {
    fail(HQ_ERROR_VALUE, "options.rule is ", rule_name(rule),
         "; with options.scale it must be divide");
  }
  if (options.scale != nullptr || format.scales != HQ_F32) {
    for (const auto& [name, value] : {std::pair{"options.amax_floor", options.amax_floor},
                                      {"options.scale_max", options.scale_max}}) {
      if (!is_set(value)) continue;
      fail(HQ_ERROR_VALUE, name, " is ", value, "; it means nothing ",
           options.scale != nullptr ? "with options.scale" : text("for ", format.name));
    }
    return {rule, 0, format.scale_max};
  }
  check_finite_and_not_negative("options.amax_floor", options.amax_floor);
  const float largest = info(format.codes).largest;
  const float scale_max =
      std::bit_cast<uint32_t>(options.scale_max) == 0 ? format.scale_max : options.scale_max;
  if (std::isnan(scale_max) || scale_max < 4 || scale_max > largest) {
    fail(HQ_ERROR_VALUE, "options.scale_max is ", scale_max, "; for ", format.name,
         " it must be from 4 to ", largest);
  }
  return {rule, std::abs(options.amax_floor), scale_max};
}

hq_block block_for_given_scale(const Format& format, hq_block block) {
  if (!format.takes(kWholeTensor)) {
    fail(HQ_ERROR_VALUE, "options.scale is given; ", format.name,
         " has no scale for the whole tensor");
  }
  if (block != kDefaultBlock && block != kWholeTensor) {
    fail(HQ_ERROR_VALUE, "options.block is ", block, "; with options.scale it must be ",
         kWholeTensor);
  }
  return kWholeTensor;
}

struct Settings {
  hq_quantize_options options;
  Blocking blocking;
  ScaleRule rule;

  // A measured scale's factor follows the partial maxima.
  int64_t workspace_for(const hq_tensor& x) const {
    return blocking.block == kWholeTensor && options.scale == nullptr ? partial_maxima(x) + 1 : 0;
  }
};

Settings read_options(const hq_quantize_options* given) {
  const auto options =
      read_sized<hq_quantize_options>("options", given, HQ_QUANTIZE_OPTIONS_INIT, 40);
  check_reserved("options.reserved", options.reserved);
  const Format& format = read_format("options.format", options.format);
  const hq_block block =
      options.scale != nullptr ? block_for_given_scale(format, options.block) : options.block;
  return {options, read_blocking(format, block, options.scale_layout),
          read_scale_rule(format, options)};
}

void quantize_whole_tensor(Arguments& arguments, const hq_tensor& x, const Settings& settings,
                           const QuantizedTensors& outputs) {
  if (const hq_tensor* scale = settings.options.scale) {
    arguments.number("options.scale", scale, kF32Only);
    run_encode(arguments.finish(), x, {scale, true, &outputs.scales}, outputs.codes);
    return;
  }
  const int64_t size = settings.workspace_for(x);
  const hq_tensor workspace =
      arguments.workspace("options.workspace", settings.options.workspace, size);
  const hq_tensor factor = vector_in(workspace, size - 1, 1);
  const hq_context context = arguments.finish();
  measure_scale(context, x, settings.rule, workspace, factor, outputs.scales);
  run_encode(context, x, {&factor, settings.rule.divides()}, outputs.codes);
}

}  // namespace

void describe_quantized(const hq_tensor* x, const hq_quantize_options* options, hq_tensor* codes,
                        hq_tensor* scales) {
  const Blocking blocking = read_options(options).blocking;
  const hq_tensor values = read_description("x", x, kFloats);
  check_values("x", values, blocking);
  require("scales", scales);
  require("codes", codes) =
      contiguous(blocking.format.codes, values.device, codes_shape(values, blocking.format));
  *scales = describe_scales(values, blocking);
}

void quantize(const hq_context* context, const hq_tensor* x, const hq_quantize_options* options,
              const hq_tensor* codes, const hq_tensor* scales) {
  const Settings settings = read_options(options);
  const Blocking& blocking = settings.blocking;
  const Format& format = blocking.format;
  Arguments arguments(context);
  check_values("x", arguments.input("x", x, kFloats, Layout::kRows), blocking);
  const hq_tensor* global_scale =
      read_global_scale(arguments, format, settings.options.global_scale);
  check_shape("codes", arguments.output("codes", codes, {&format.codes, 1}, Layout::kRows),
              codes_shape(*x, format));
  const hq_dtype scales_dtype = format.scales_for(x->dtype);
  arguments.output("scales", scales, {&scales_dtype, 1}, Layout::kAny);
  const QuantizedTensors outputs{*codes,
                                 read_scales(*scales, scales_shape(*x, blocking), blocking)};
  if (blocking.block == kWholeTensor)
    return quantize_whole_tensor(arguments, *x, settings, outputs);
  run_quantization(arguments.finish(), *x, {blocking, settings.rule, global_scale, outputs});
}

}  // namespace hq

hq_status hq_quantize_outputs(const hq_tensor* x, const hq_quantize_options* options,
                              hq_tensor* codes, hq_tensor* scales) {
  return hq::guarded(__func__, [&] { hq::describe_quantized(x, options, codes, scales); });
}

hq_status hq_quantize_workspace(const hq_tensor* x, const hq_quantize_options* options,
                                hq_tensor* workspace) {
  using namespace hq;
  return guarded(__func__, [&] {
    const Settings settings = read_options(options);
    const hq_tensor values = read_description("x", x, kFloats);
    require("workspace", workspace) =
        contiguous(HQ_F32, values.device, {settings.workspace_for(values)});
  });
}

hq_status hq_quantize(const hq_context* context, const hq_tensor* x,
                      const hq_quantize_options* options, const hq_tensor* codes,
                      const hq_tensor* scales) {
  return hq::guarded(__func__, [&] { hq::quantize(context, x, options, codes, scales); });
}
