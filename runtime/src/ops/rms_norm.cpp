// hq_quantize_rms_norm()
#include "signatures/rms_norm.h"

#include "ops/produced.h"

namespace hq {
namespace {

using kernels::RmsNorm;
using enum RmsNorm::Family;

constexpr Families<RmsNorm> kFamilies{rms_norm, rms_norm_tensor, rms_norm_rows, rms_norm_blocks,
                                      rms_norm_segments};

RmsNorm read_options(const hq_quantize_rms_norm_options* given) {
  const auto norm = read_sized<hq_quantize_rms_norm_options>("norm", given,
                                                             HQ_QUANTIZE_RMS_NORM_OPTIONS_INIT, 16);
  check_finite_and_not_negative("norm.epsilon", norm.epsilon);
  check_finite("norm.gamma_offset", norm.gamma_offset);
  RmsNorm arguments{};
  arguments.epsilon = norm.epsilon;
  arguments.gamma_offset = norm.gamma_offset;
  return arguments;
}

}  // namespace
}  // namespace hq

hq_status hq_quantize_rms_norm_workspace(const hq_tensor* x, const hq_quantize_options* options,
                                         const hq_tensor* y, hq_tensor* workspace) {
  using namespace hq;
  return guarded(__func__, [&] {
    const QuantizeCall call(options);
    check_rank("x", read_description("x", x, kFloats), 1);
    if (y != nullptr) check_shape("y", read_description("y", y, same_as(*x)), Shape(*x));
    require("workspace", workspace) =
        contiguous(HQ_F32, x->device, {Produced(call, *x, y).workspace_size()});
  });
}

hq_status hq_quantize_rms_norm(const hq_context* context, const hq_tensor* x,
                               const hq_tensor* gamma, const hq_tensor* residual,
                               const hq_quantize_rms_norm_options* norm,
                               const hq_quantize_options* options, const hq_tensor* codes,
                               const hq_tensor* scales, const hq_tensor* y) {
  using namespace hq;
  return guarded(__func__, [&] {
    const RmsNorm settings = read_options(norm);
    QuantizeCall call(options);
    Arguments arguments(context);
    check_rank("x", arguments.input("x", x, kFloats, Layout::kRows), 1);
    check_shape("gamma", arguments.input("gamma", gamma, f32_or_same_as(*x), Layout::kRows),
                {size_from_end(*x, 0)});
    if (residual != nullptr) arguments.output_like("residual", residual, *x);
    call.read_tensors(arguments, *x, codes, scales);
    if (y != nullptr) arguments.output_like("y", y, *x);
    const Produced produced(call, *x, y);
    const hq_tensor workspace = call.read_workspace(arguments, produced.workspace_size());

    produced.run(arguments.finish(), workspace, kFamilies, true, settings,
                 [&](Grid& grid, RmsNorm& kernel) {
                   kernel.x = grid.dense(*x);
                   kernel.gamma = grid.shared(gamma, Operand::Kind::kDense);
                   if (residual != nullptr) kernel.residual = grid.dense(*residual);
                   if (y != nullptr && produced.is_fused()) kernel.normed = grid.dense(*y);
                 });
  });
}
