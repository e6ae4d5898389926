// RMSNorm over each row, then a static scale and offset, then the codes.
#include "kernel.h"

namespace hq::gen {
namespace {

class RmsNormQuant : public Kernel<RmsNormQuant> {
 public:
  Input<float> epsilon{"epsilon"};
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
    const auto schedule = make_schedule(Pattern::kRow, space());
    const Expr value = codecs().decode(input, padded(x)(i, b, y, z));
    Func squares("squares");
    squares(i, b, y, z) = value * value;
    const Expr mean = schedule->sum(squares, {})(0, b, y, z) / Halide::cast<float>(width);
    Func rstd("rstd");
    rstd(i, b, y, z) = 1.F / sqrt(mean + epsilon);

    Func gain("gain");
    gain(i, b, y, z) = per_column(gamma);
    Func bias("bias");
    // Adding -0 changes nothing, not even the sign of a zero.
    bias(i, b, y, z) = uniform_select(beta.dtype == 0, from_bits(u32(0x80000000)), per_column(beta));

    Func quantizer("quantizer");
    quantizer(i, b, y, z) = {
        number(scale, {DType::kF32, DType::kF16, DType::kBf16}, block_exists()),
        number(offset, {DType::kInt8, DType::kF32, DType::kF16, DType::kBf16}, block_exists())};

    const Expr normed = (value * rstd(0, b, y, z)) * gain(i, b, y, z) + bias(i, b, y, z);
    const Expr scaled = normed / quantizer(0, b, y, z)[0] + quantizer(0, b, y, z)[1];
    Stages stages;
    stages.streamed = {x};
    stages.shared = {{Scope::kRow, rstd}};
    stages.parameters = {quantizer};
    stages.per_vector = {gain, bias};
    stages.elements = {define_elements(codes, codecs().encode(output, scaled))};
    finish(*schedule, stages);
  }

 private:
  Expr per_column(AnyTensor& tensor) const {
    set_layout(tensor.bits, kDenseColumns);
    const auto as = [&](DType dtype) {
      return codecs().decode(dtype, load_if(inside(), tensor.bits(i, 0, 0, 0), storage_type(dtype)));
    };
    if (input == DType::kF32) return as(input);
    return uniform_select(tensor.is(DType::kF32), as(DType::kF32), as(input));
  }
};

}  // namespace
}  // namespace hq::gen

HALIDE_REGISTER_GENERATOR(hq::gen::RmsNormQuant, rms_norm_quant)
