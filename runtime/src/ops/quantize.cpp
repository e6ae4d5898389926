// hq_quantize(): its options and its checks.
#include "ops/quantize.h"

#include <bit>
#include <cmath>

#include "cpu/cpu_count.h"
#include "generators/schedules/grids.h"
#include "ops/transposing.h"
#include "ops/two_passes.h"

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

Quantization read_job(const hq_quantize_options& options) {
  check_reserved("options.reserved", options.reserved);
  const Format& format = read_format("options.format", options.format);
  const hq_block block =
      options.scale != nullptr ? block_for_given_scale(format, options.block) : options.block;
  const Blocking blocking = read_blocking(format, block, options.scale_layout);
  if (options.counts != nullptr && blocking.block.rows != 1) {
    fail(HQ_ERROR_VALUE,
         "options.counts is given; the block must then lie inside a row, and it is ",
         blocking.block);
  }
  return {blocking, read_scale_rule(format, options)};
}

const hq_tensor* read_counts(Arguments& arguments, const hq_tensor* counts,
                             const hq_tensor& values) {
  if (counts == nullptr) return nullptr;
  if (values.rank != 3) {
    fail(HQ_ERROR_VALUE, "options.counts is given; x must then have rank 3, and it has ",
         values.rank);
  }
  constexpr std::array<hq_dtype, 1> kInt32Only{HQ_INT32};
  check_shape("options.counts", arguments.input("options.counts", counts, kInt32Only, Layout::kAny),
              {values.sizes[0]});
  return counts;
}

hq_tensor per_row(const hq_tensor& values) {
  Shape shape(values);
  shape.from_end(0) = 1;
  return contiguous(HQ_F32, values.device, shape);
}

// With rows enough for its threads, a CPU does better to read each again from its cache.
bool has_few_rows(const hq_context& context, const hq_tensor& values) {
  return context.device.type != HQ_CPU ||
         count_of(per_row(values)) < 4 * cpu::thread_limit(context);
}

}  // namespace

QuantizeCall::QuantizeCall(const hq_quantize_options* given)
    : options_(read_sized<hq_quantize_options>("options", given, HQ_QUANTIZE_OPTIONS_INIT, 40)),
      job_(read_job(options_)) {}

void QuantizeCall::describe(const hq_tensor& values, hq_tensor* codes, hq_tensor* scales) const {
  const Blocking& blocking = job_.blocking;
  check_values("x", values, blocking);
  require("scales", scales);
  require("codes", codes) =
      contiguous(blocking.format.codes, values.device, codes_shape(values, blocking.format));
  *scales = describe_scales(values, blocking);
}

bool QuantizeCall::can_transpose() const {
  return job_.blocking.format.transposes(job_.blocking.block) && options_.scale == nullptr &&
         options_.counts == nullptr;
}

// The factors follow the partial maxima.
int64_t QuantizeCall::workspace_for(const hq_tensor& values) const {
  const hq_block block = job_.blocking.block;
  if (is_transposed(values)) return transposing_workspace(transposed(values), block, false);
  if (block == kWholeTensor) return options_.scale == nullptr ? partial_maxima(values) + 1 : 0;
  const bool has_long_rows = block == kWholeRow && size_from_end(values, 0) > kLongestUncutRow &&
                             options_.counts == nullptr && !is_empty(values);
  return has_long_rows ? partial_maxima_of_rows(values) + count_of(per_row(values)) : 0;
}

void QuantizeCall::read_tensors(Arguments& arguments, const hq_tensor& values,
                                const hq_tensor* codes, const hq_tensor* scales,
                                OutputNames names) {
  const Blocking& blocking = job_.blocking;
  const Format& format = blocking.format;
  check_values("x", values, blocking);
  job_.global_scale = read_global_scale(arguments, format, options_.global_scale);
  job_.counts = read_counts(arguments, options_.counts, values);
  check_shape(names.codes, arguments.output(names.codes, codes, {&format.codes, 1}, Layout::kRows),
              codes_shape(values, format));
  const hq_dtype scales_dtype = format.scales_for(values.dtype);
  arguments.output(names.scales, scales, {&scales_dtype, 1}, Layout::kAny);
  outputs_ = {*codes, read_scales(names.scales, *scales, scales_shape(values, blocking), blocking)};
  job_.direct = outputs_;
  if (options_.scale != nullptr) arguments.number("options.scale", options_.scale, kF32Only);
}

hq_tensor QuantizeCall::read_workspace(Arguments& arguments, int64_t size) const {
  if (size == 0) return contiguous(HQ_F32, {}, {0});
  return arguments.workspace("options.workspace", options_.workspace, size);
}

void QuantizeCall::run(const hq_context& context, const hq_tensor& values,
                       const hq_tensor& workspace) const {
  const hq_block block = job_.blocking.block;
  if (is_transposed(values)) {
    Quantization job = job_;
    std::swap(job.direct, job.transposed);
    return run_transposing(context, transposed(values), job, workspace);
  }
  if (options_.scale != nullptr) {
    return run_encode(context, values, {options_.scale, true, &outputs_.scales}, outputs_.codes);
  }
  if (block == kWholeTensor || (!is_empty(workspace) && has_few_rows(context, values))) {
    return run_in_two_passes(context, values, workspace);
  }
  if (block == kWholeRow && try_short_rows(context, values, job_)) return;
  run_quantization(context, values, job_);
}

void QuantizeCall::run_in_two_passes(const hq_context& context, const hq_tensor& values,
                                     const hq_tensor& workspace) const {
  const bool by_row = job_.blocking.block == kWholeRow;
  hq_tensor factors = by_row ? per_row(values) : contiguous(HQ_F32, values.device, {1});
  factors.data = vector_in(workspace, workspace_for(values) - count_of(factors), 0).data;
  (by_row ? measure_row_scales : measure_scale)(context, values, job_.rule, workspace, factors,
                                                outputs_.scales);
  run_encode(context, values, {&factors, job_.rule.divides(), nullptr, by_row}, outputs_.codes);
}

void describe_quantized(const hq_tensor* x, const hq_quantize_options* options, hq_tensor* codes,
                        hq_tensor* scales) {
  const QuantizeCall call(options);
  call.describe(read_description("x", x, kFloats), codes, scales);
}

void quantize(const hq_context* context, const hq_tensor* x, const hq_quantize_options* options,
              const hq_tensor* codes, const hq_tensor* scales) {
  QuantizeCall call(options);
  Arguments arguments(context);
  const Layout layout = call.can_transpose() ? Layout::kRowsOrColumns : Layout::kRows;
  call.read_tensors(arguments, arguments.input("x", x, kFloats, layout), codes, scales);
  const bool does_without =
      !call.has_workspace() && call.job().blocking.block == kWholeRow && !is_transposed(*x);
  const hq_tensor workspace =
      call.read_workspace(arguments, does_without ? 0 : call.workspace_for(*x));
  call.run(arguments.finish(), *x, workspace);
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
    const QuantizeCall call(options);
    const hq_tensor values = read_description("x", x, kFloats);
    require("workspace", workspace) =
        contiguous(HQ_F32, values.device, {call.workspace_for(values)});
  });
}

hq_status hq_quantize(const hq_context* context, const hq_tensor* x,
                      const hq_quantize_options* options, const hq_tensor* codes,
                      const hq_tensor* scales) {
  return hq::guarded(__func__, [&] { hq::quantize(context, x, options, codes, scales); });
}
