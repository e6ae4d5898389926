// The saturating cast, by itself or with `scaled` under one factor for the whole tensor:
//
//   code = encode(x), or encode(x / factor), or encode(x * factor)
#include "pipeline/tensor_factor.h"

namespace hq::gen {
namespace {

class Encode : public KernelGenerator<Encode> {
 public:
  Halide::GeneratorParam<bool> scaled{"scaled", false};

  Input<bool> divides{"divides"};
  InputTensor x{"x", kDims};
  TensorFactor factor;
  OutputTensor codes{"codes", kDims};

  void configure() {
    x.set_type(storage_type(input.dtype()));
    codes.set_type(storage_type(output.dtype()));
  }

  void generate() {
    Stages stages;
    stages.streamed = {x};
    const Expr value = codecs().decode(input.dtype(), padded(x)(i, b, y, z));
    const Expr code =
        scaled ? codecs().encode_result(output.dtype(), factor.apply(*this, divides, value, stages))
               : codecs().encode(output.dtype(), value);
    stages.elements = {define_elements(codes, code)};
    Space covered = space();
    if (scaled) covered.width = max(covered.width, 1);  // An empty tensor has a factor too.
    finish(*make_schedule(Pattern::kMap, covered), stages);
  }
};

}  // namespace
}  // namespace hq::gen

HALIDE_REGISTER_GENERATOR(hq::gen::Encode, encode)
