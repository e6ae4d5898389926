// The saturating cast, under a factor that is given for a whole tensor or for each row:
//
//   code = encode(x / factor), or encode(x * factor)
//
// With no factor it is 1.
#include "pipeline/given_factor.h"

namespace hq::gen {
namespace {

class Encode : public KernelGenerator<Encode> {
 public:
  Input<bool> divides{"divides"};
  InputTensor x{"x", kDims};
  GivenFactor factor;
  OutputTensor codes{"codes", kDims};

  void configure() {
    x.set_type(storage_type(input.dtype()));
    codes.set_type(storage_type(output.dtype()));
  }

  void generate() {
    Stages stages;
    stages.streamed = {x};
    const Expr value = codecs().decode(input.dtype(), padded(x)(i, b, y, z));
    const Expr scaled = factor.apply(*this, factor.of_block(*this), divides, value, stages);
    stages.elements = {define_elements(codes, codecs().encode_result(output.dtype(), scaled))};
    Space covered = space();
    covered.width = max(covered.width, 1);  // An empty tensor has a factor too.
    finish(*make_schedule(Pattern::kMap, covered), stages);
  }
};

}  // namespace
}  // namespace hq::gen

HALIDE_REGISTER_GENERATOR(hq::gen::Encode, encode)
