// hq_quantize_with_transpose()
#include "ops/quantize.h"
#include "ops/transposing.h"

namespace hq {
namespace {

void check_call(const QuantizeCall& call, const hq_tensor& x) {
  check_rank("x", x, 2);
  if (call.can_transpose()) return;
  const Blocking& blocking = call.job().blocking;
  if (blocking.format.transposes(blocking.block)) {
    fail(HQ_ERROR_VALUE, "options.scale or options.counts is given; a transpose takes neither");
  }
  fail(HQ_ERROR_VALUE, "options.format is ", blocking.format.name, " by ", blocking.block,
       "; it must be e4m3 or e5m2, or int8 by whole rows");
}

int64_t workspace_size(const QuantizeCall& call, const hq_tensor& x) {
  return transposing_workspace(x, call.job().blocking.block, true);
}

}  // namespace
}  // namespace hq

hq_status hq_quantize_with_transpose_workspace(const hq_tensor* x,
                                               const hq_quantize_options* options,
                                               hq_tensor* workspace) {
  using namespace hq;
  return guarded(__func__, [&] {
    const QuantizeCall call(options);
    check_call(call, read_description("x", x, kFloats));
    require("workspace", workspace) = contiguous(HQ_F32, x->device, {workspace_size(call, *x)});
  });
}

hq_status hq_quantize_with_transpose(const hq_context* context, const hq_tensor* x,
                                     const hq_quantize_options* options, const hq_tensor* codes,
                                     const hq_tensor* scales, const hq_tensor* codes_t,
                                     const hq_tensor* scales_t) {
  using namespace hq;
  return guarded(__func__, [&] {
    QuantizeCall call(options);
    QuantizeCall call_t(options);
    Arguments arguments(context);
    check_call(call, arguments.input("x", x, kFloats, Layout::kRows));
    call.read_tensors(arguments, *x, codes, scales);
    call_t.read_tensors(arguments, transposed(*x), codes_t, scales_t, {"codes_t", "scales_t"});
    const hq_tensor workspace = call.read_workspace(arguments, workspace_size(call, *x));
    const hq_context checked = arguments.finish();

    if (is_empty(*x)) {  // It may still have scales.
      call.run(checked, *x, workspace);
      return call_t.run(checked, transposed(*x), workspace);
    }
    Quantization job = call.job();
    job.transposed = call_t.outputs();
    run_transposing(checked, *x, job, workspace);
  });
}
