#include "signatures/rms_norm_quant.h"

#include "arguments.h"
#include "launch.h"

namespace hq {
namespace {

void read_per_column(Arguments& arguments, const char* name, const hq_tensor* tensor,
                     const hq_tensor& x) {
  const int64_t columns = size_from_end(x, 0);
  const Shape shape(arguments.input(name, tensor, f32_or_same_as(x), Layout::kRows));
  if (shape != Shape{columns} && shape != Shape{1, columns}) {
    fail(HQ_ERROR_VALUE, name, " has shape ", shape, "; it must be ", Shape{columns}, " or ",
         Shape{1, columns});
  }
}

}  // namespace
}  // namespace hq

hq_status hq_rms_norm_quant(const hq_context* context, const hq_tensor* x, const hq_tensor* gamma,
                            const hq_tensor* beta, const hq_tensor* scale, const hq_tensor* offset,
                            const hq_rms_norm_quant_options* options, const hq_tensor* codes) {
  using namespace hq;
  return guarded(__func__, [&] {
    const auto settings = read_sized<hq_rms_norm_quant_options>("options", options,
                                                                HQ_RMS_NORM_QUANT_OPTIONS_INIT, 16);
    check_reserved("options.reserved", settings.reserved);
    check_finite_and_not_negative("options.epsilon", settings.epsilon);

    Arguments arguments(context);
    check_rank("x", arguments.input("x", x, kFloats, Layout::kRows), 1);
    read_per_column(arguments, "gamma", gamma, *x);
    if (beta != nullptr) read_per_column(arguments, "beta", beta, *x);
    arguments.number("scale", scale, kFloats);
    arguments.number("offset", offset, std::array<hq_dtype, 4>{HQ_INT8, HQ_F32, HQ_F16, HQ_BF16});
    check_shape("codes", arguments.output("codes", codes, kByteCodes, Layout::kRows), Shape(*x));
    const hq_context checked = arguments.finish();

    const int64_t columns = size_from_end(*x, 0);
    Grid grid(*x, columns, columns > 0 ? 1 : 0);
    const kernels::RmsNormQuant call{.epsilon = settings.epsilon,
                                     .x = grid.dense(*x),
                                     .gamma = grid.shared(gamma, Operand::Kind::kDense),
                                     .beta = grid.shared(beta, Operand::Kind::kDense),
                                     .scale = grid.shared(scale),
                                     .offset = grid.shared(offset),
                                     .codes = grid.dense(*codes)};
    grid.merge_rows(checked.device.type);
    launch(checked, grid, kernels::RmsNormQuant::Family::rms_norm_quant, x->dtype, codes->dtype,
           call);
  });
}
