// Paddle's operator: its options and layouts, over the common quantization.
#include <cmath>

#include "arguments.h"
#include "ops/quantization.h"

namespace hq {
namespace {

struct Settings {
  Quantization job;
  bool wants_direct;
  bool wants_transposed;
  bool transposes_scales;
  bool packs_scales;
};

Settings read_options(const hq_fp8_quant_blockwise_options* given) {
  const auto options = read_sized<hq_fp8_quant_blockwise_options>(
      "options", given, HQ_FP8_QUANT_BLOCKWISE_OPTIONS_INIT, 48);
  check_reserved("options.reserved", options.reserved);
  check_finite_and_not_negative("options.epsilon", options.epsilon);
  const hq_block method = options.quant_method;
  if (method != k1x128 && method != kTile) {
    fail(HQ_ERROR_VALUE, "options.quant_method is ", method.rows, 'x', method.columns,
         "; it must be 1x128 or 128x128");
  }
  check_format("options.output_type", options.output_type,
               std::array<hq_dtype, 2>{HQ_E4M3, HQ_E5M2});
  const bool transposes = read_flag("options.input_transpose", options.input_transpose);
  const bool only = read_flag("options.return_transpose_only", options.return_transpose_only);
  if (only && !transposes) {
    fail(HQ_ERROR_VALUE,
         "options.return_transpose_only is set; options.input_transpose must then be set too");
  }
  const bool packs = read_flag("options.using_ue8m0_scale", options.using_ue8m0_scale);
  const bool pow2 = read_flag("options.using_pow2_scale", options.using_pow2_scale) || packs;
  const Format& format = *find_format(options.output_type);
  return {{{format, method, HQ_SCALES_PLAIN},
           {pow2 ? HQ_RULE_POW2 : HQ_RULE_MULTIPLY, std::abs(options.epsilon), format.scale_max}},
          !only,
          transposes,
          read_flag("options.output_scale_transpose", options.output_scale_transpose),
          packs};
}

QuantizedTensors describe(const hq_tensor& x, const Settings& settings) {
  const bool per_row = settings.job.blocking.block == k1x128 || settings.packs_scales;
  const int64_t rows = per_row ? x.sizes[0] : ceil_div(x.sizes[0], kTileSide);
  const int64_t columns =
      ceil_div(x.sizes[1], kTileSide * (settings.packs_scales ? kScalesPerWord : 1));
  const Shape scales = settings.transposes_scales
                           ? Shape{columns, per_row ? round_up(rows, 4) : rows}
                           : Shape{rows, columns};
  return {contiguous(settings.job.blocking.format.codes, x.device, Shape(x)),
          contiguous(settings.packs_scales ? HQ_INT32 : HQ_F32, x.device, scales)};
}

QuantizedTensors read_outputs(Arguments& arguments, const hq_tensor& x, const Settings& settings,
                              const char* codes_name, const hq_tensor* codes,
                              const char* scales_name, const hq_tensor* scales) {
  const QuantizedTensors expected = describe(x, settings);
  arguments.output(codes_name, codes, {&expected.codes.dtype, 1}, Layout::kRows);
  check_shape(codes_name, *codes, Shape(expected.codes));
  arguments.output(scales_name, scales, {&expected.scales.dtype, 1}, Layout::kAny);
  check_shape(scales_name, *scales, Shape(expected.scales));
  return {*codes, settings.transposes_scales ? transposed(*scales) : *scales};
}

}  // namespace
}  // namespace hq

hq_status hq_fp8_quant_blockwise_outputs(const hq_tensor* x,
                                         const hq_fp8_quant_blockwise_options* options,
                                         hq_tensor* codes, hq_tensor* scales, hq_tensor* codes_t,
                                         hq_tensor* scales_t) {
  using namespace hq;
  return guarded(__func__, [&] {
    const Settings settings = read_options(options);
    const hq_tensor values = read_description("x", x, kFloats);
    check_rank("x", values, 2, 2);
    if (settings.wants_transposed) {
      require("codes_t", codes_t);
      require("scales_t", scales_t);
    }
    if (settings.wants_direct) {
      require("scales", scales);
      const QuantizedTensors direct = describe(values, settings);
      require("codes", codes) = direct.codes;
      *scales = direct.scales;
    }
    if (settings.wants_transposed) {
      const QuantizedTensors other = describe(transposed(values), settings);
      *codes_t = other.codes;
      *scales_t = other.scales;
    }
  });
}

hq_status hq_fp8_quant_blockwise(const hq_context* context, const hq_tensor* x,
                                 const hq_fp8_quant_blockwise_options* options,
                                 const hq_tensor* codes, const hq_tensor* scales,
                                 const hq_tensor* codes_t, const hq_tensor* scales_t) {
  using namespace hq;
  return guarded(__func__, [&] {
    Settings settings = read_options(options);
    Arguments arguments(context);
    check_rank("x", arguments.input("x", x, kFloats, Layout::kRows), 2, 2);
    if (settings.wants_direct) {
      settings.job.direct = read_outputs(arguments, *x, settings, "codes", codes, "scales", scales);
    }
    if (settings.wants_transposed) {
      settings.job.transposed = read_outputs(arguments, transposed(*x), settings, "codes_t",
                                             codes_t, "scales_t", scales_t);
    }
    run_quantization(arguments.finish(), *x, settings.job);
  });
}
