// RMSNorm over each row, then a static scale and offset, then the codes.
//
//   code = encode((x / sqrt(mean(x * x) + epsilon) * gamma + beta) / scale + offset)
#include "numerics/divisor.h"
#include "numerics/rms.h"
#include "numerics/sum.h"
#include "pipeline/kernel.h"

namespace hq::gen {
namespace {

class RmsNormQuant : public KernelGenerator<RmsNormQuant> {
 public:
  Input<float> epsilon{"epsilon"};
  InputTensor x{"x", kDims};
  AnyTensor gamma{"gamma"};
  AnyTensor beta{"beta"};
  AnyTensor scale{"scale"};
  AnyTensor offset{"offset"};
  OutputTensor codes{"codes", kDims};

  void configure() {
    x.set_type(storage_type(input.dtype()));
    codes.set_type(storage_type(output.dtype()));
  }

  void generate() {
    const auto schedule = make_schedule(Pattern::kRowNorm, space());
    const Expr value = codecs().decode(input.dtype(), schedule->stage(padded(x))(i, b, y, z));
    const int held = schedule->held_columns();
    Func squares("squares");
    squares(i, b, y, z) = value * value;
    Func rstd("rstd");
    rstd(i, b, y, z) =
        inverse_rms(schedule->sum(squares, {}, kLongRunLength)(held > 0 ? Expr(i) : 0, b, y, z),
                    width, epsilon);

    const Func quantizer = read_quantizer();
    const Halide::Tuple parts(quantizer(0, b, y, z));
    const Divisor divisor(parts[kScale], division_is_slow() ? parts[kReciprocal] : Expr());
    const Expr weighted = (value * rstd(held > 0 ? i / held : 0, b, y, z)) * per_column(gamma);
    const Expr normed = uniform_select(beta.is_present(), weighted + per_column(beta), weighted);
    const Expr scaled = divisor.divide(normed, TinyQuotients::kSignOnly) + parts[kOffset];
    Stages stages;
    stages.streamed = {x};
    stages.shared = {{Scope::kRow, rstd}};
    stages.parameters = {quantizer};
    stages.divides = true;
    stages.elements = {define_elements(codes, codecs().encode_result(output.dtype(), scaled))};
    finish(*schedule, stages);
  }

 private:
  enum Part { kScale, kOffset, kReciprocal };

  Func read_quantizer() {
    const Expr step = only_number(scale, {HQ_F32, HQ_F16, HQ_BF16});
    const Expr shift = only_number(offset, {HQ_INT8, HQ_F32, HQ_F16, HQ_BF16});
    std::vector<Expr> parts{step, shift};
    // A tiny quotient is too small for a code, and vanishes in any offset but one nearly as small.
    const Expr hides_tiny = shift == 0.F || abs(shift) >= kTinyQuotient * 0x1p26F;
    if (division_is_slow())
      parts.push_back(Divisor::reciprocal_of(step, TinyQuotients::kSignOnly, hides_tiny));
    Func quantizer("quantizer");
    quantizer(i, b, y, z) = Halide::Tuple(parts);
    return quantizer;
  }

  Expr per_column(AnyTensor& tensor) const {
    set_layout(tensor.bits, kDenseColumns);
    const auto as = [&](hq_dtype dtype) {
      return codecs().decode(dtype,
                             load_if(inside(), tensor.bits(i, 0, 0, 0), storage_type(dtype)));
    };
    if (input.dtype() == HQ_F32) return as(input.dtype());
    return uniform_select(tensor.is(HQ_F32), as(HQ_F32), as(input.dtype()));
  }
};

}  // namespace
}  // namespace hq::gen

HALIDE_REGISTER_GENERATOR(hq::gen::RmsNormQuant, rms_norm_quant)
