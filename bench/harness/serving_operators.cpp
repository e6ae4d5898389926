// What a serving engine calls: the fused producers, and quantizers of padded experts.
#include <array>
#include <cmath>
#include <utility>

#include "bench/harness/scheme.h"

namespace harness {
namespace {

using halquant::Context;
using halquant::Tensor;

constexpr int64_t kMostExperts = 8;
constexpr Usage kWide{.wide = true};

enum class Residual { kNone, kAdded };

// The inputs are x, gamma, the residual if there is one, and then those of the options.
Operator rms_norm(Residual residual, const std::string& variant, Scheme scheme,
                  Usage usage = kWide) {
  const bool adds = residual == Residual::kAdded;
  return {(adds ? "add_norm_" : "norm_") + variant,
          [=](const Tensor& x) {
            Arguments call = describe_quantize(scheme, x);
            call.scratch = {halquant::quantize_rms_norm_workspace(x, options_of(scheme, call))};
            const Tensor gamma(nullptr, x.dtype, {x.sizes[1]}, x.device);
            call.inputs.insert(call.inputs.begin() + 1, {gamma, Pattern::kValues});
            if (adds) {
              call.inputs[0].pattern = Pattern::kAddends;
              call.inputs.insert(call.inputs.begin() + 2,
                                 {.tensor = x, .pattern = Pattern::kValues, .updated = true});
            }
            return call;
          },
          [=](const Context& context, const Arguments& call) {
            const auto& [in, out, scratch] = call;
            halquant::quantize_rms_norm(context, in[0].tensor, in[1].tensor,
                                        adds ? std::optional(in[2].tensor) : std::nullopt,
                                        {out[0], out[1]}, options_of(scheme, call));
          },
          usage, columns_multiple(scheme)};
}

// The workload's shape is that of the result, so x has twice its columns.
Operator swiglu(const std::string& variant, Scheme scheme, Usage usage = kWide) {
  return {"swiglu_" + variant,
          [scheme](const Tensor& y) {
            std::vector<int64_t> shape(y.shape().begin(), y.shape().end());
            shape.back() *= 2;
            const Tensor x(nullptr, y.dtype, shape, y.device);
            Arguments call = describe_quantize(scheme, y);
            call.inputs[0].tensor = x;
            call.scratch = {halquant::quantize_swiglu_workspace(x, options_of(scheme, call))};
            return call;
          },
          [scheme](const Context& context, const Arguments& call) {
            const auto& [in, out, scratch] = call;
            halquant::quantize_swiglu(context, in[0].tensor, {out[0], out[1]},
                                      options_of(scheme, call));
          },
          usage, columns_multiple(scheme)};
}

// The rows are shared out among experts, each of which uses the first `part` of its own.
Operator with_counts(Operator op, const std::string& name, double part) {
  op.name += "_counts_" + name;
  op.usage = {.wide = true, .counted = true};
  op.describe = [describe = op.describe, part](const Tensor& x) {
    const int64_t experts = largest_divisor(x.sizes[0], kMostExperts);
    const int64_t rows = x.sizes[0] / experts;
    Arguments call = describe({nullptr, x.dtype, {experts, rows, x.sizes[1]}, x.device});
    call.inputs.push_back({
        .tensor = {nullptr, HQ_INT32, {experts}, x.device},
        .pattern = Pattern::kCounts,
        .count = static_cast<int32_t>(std::ceil(part * static_cast<double>(rows))),
    });
    return call;
  };
  return op;
}

}  // namespace

std::vector<Operator> serving_operators() {
  constexpr Scheme kRow{HQ_E4M3, hq::kWholeRow};
  constexpr Scheme kBlocks{.block = hq::k1x128, .layout = HQ_SCALES_SCALED_MM};
  constexpr Scheme kGiven{.block = hq::kWholeTensor, .given_scale = true};
  constexpr Usage kVaried{.varied = true, .wide = true};
  std::vector<Operator> all{
      quantize("1x128_scaled_mm", kBlocks, kWide),
      rms_norm(Residual::kNone, "given", kGiven),
      rms_norm(Residual::kNone, "row", kRow),
      rms_norm(Residual::kAdded, "row", kRow, kVaried),
      rms_norm(Residual::kAdded, "1x128", kBlocks),
      swiglu("given", kGiven),
      swiglu("row", kRow),
      swiglu("1x128", kBlocks, kVaried),
  };
  // mxfp4 stands for the forms that take two kernels.
  constexpr std::array<std::pair<const char*, hq_format>, 4> kOtherFormats{
      {{"row_int8", HQ_INT8}, {"mxfp8", HQ_MXFP8}, {"nvfp4", HQ_NVFP4}, {"mxfp4", HQ_MXFP4}}};
  for (const auto& [name, format] : kOtherFormats) {
    all.push_back(rms_norm(Residual::kAdded, name, {format}));
    all.push_back(swiglu(name, {format}));
  }
  for (const Operator& op : {quantize("row", kRow), swiglu("1x128", {HQ_E4M3, hq::k1x128})}) {
    all.insert(all.end(), {with_counts(op, "all", 1), with_counts(op, "eighth", 0.125),
                           with_counts(op, "none", 0)});
  }
  return all;
}

}  // namespace harness
