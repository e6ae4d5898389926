// The saturating cast to a code format.
#include "pipeline/kernel.h"

namespace hq::gen {
namespace {

class Encode : public Kernel<Encode> {
 public:
  InputTensor x{"x", kDims};
  OutputTensor codes{"codes", kDims};

  void configure() {
    x.set_type(storage_type(input));
    codes.set_type(storage_type(output));
  }

  void generate() {
    const Expr value = codecs().decode(input, padded(x)(i, b, y, z));
    Stages stages;
    stages.streamed = {x};
    stages.elements = {define_elements(codes, codecs().encode(output, value))};
    finish(*make_schedule(Pattern::kMap, space()), stages);
  }
};

}  // namespace
}  // namespace hq::gen

HALIDE_REGISTER_GENERATOR(hq::gen::Encode, encode)
