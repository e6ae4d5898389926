// RMSNorm over each row, then a static scale and offset, then the codes.
#include "kernel.h"

namespace hq::gen {
namespace {

class RmsNormQuant : public Kernel<RmsNormQuant> {
 public:
  Input<float> epsilon{"epsilon"};
  Input<bool> has_beta{"has_beta"};  // If not, `beta` is any readable vector.
  InputTensor x{"x", kDims};
  AnyTensor gamma{"gamma"};
  AnyTensor beta{"beta"};
  AnyTensor scale{"scale"};
  AnyTensor offset{"offset"};
  OutputTensor codes{"codes", kDims};

  void configure() {
    x.set_type(storage_type(input));
    codes.set_type(storage_type(output));
  }

  void generate() {
    const auto schedule = make_schedule(Pattern::kRowSum, space());
    const Expr value = codecs().decode(input, padded(x)(i, b, y, z));
    Func squares("squares");
    squares(i, b, y, z) = value * value;
    const Expr mean = schedule->sum(squares, {})(0, b, y, z) / Halide::cast<float>(width);
    Func rstd("rstd");
    rstd(i, b, y, z) = 1.F / sqrt(mean + epsilon);

    Func quantizer("quantizer");
    quantizer(i, b, y, z) = {
        number(scale, {DType::kF32, DType::kF16, DType::kBf16}, block_exists()),
        number(offset, {DType::kInt8, DType::kF32, DType::kF16, DType::kBf16}, block_exists())};

    const Expr normed = (value * rstd(0, b, y, z)) * per_column(gamma) + per_column(beta, has_beta);
    const Expr scaled = normed / quantizer(0, b, y, z)[0] + quantizer(0, b, y, z)[1];
    Stages stages;
    stages.streamed = {x};
    stages.shared = {{Scope::kRow, rstd}};
    stages.parameters = {quantizer};
    stages.elements = {define_elements(codes, codecs().encode(output, scaled))};
    finish(*schedule, stages);
  }

 private:
  // Unless `wanted` it is -0, which added to a number changes nothing, not even the sign of a zero.
  Expr per_column(AnyTensor& tensor, const Expr& wanted = Halide::Internal::const_true()) const {
    set_layout(tensor.bits, kDenseColumns);
    const auto as = [&](DType dtype) {
      const Halide::Type type = storage_type(dtype);
      const Expr minus_zero = Halide::Internal::make_const(type, 1U << (type.bits() - 1));
      const Expr bits = load_if(inside(), tensor.bits(i, 0, 0, 0), type);
      return codecs().decode(dtype, select(wanted, bits, minus_zero));
    };
    if (input == DType::kF32) return as(input);
    return uniform_select(tensor.is(DType::kF32), as(DType::kF32), as(input));
  }
};

}  // namespace
}  // namespace hq::gen

HALIDE_REGISTER_GENERATOR(hq::gen::RmsNormQuant, rms_norm_quant)
