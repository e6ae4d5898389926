// The sum of each row: the second step of a sum over a whole tensor.
#include "numerics/sum.h"
#include "pipeline/kernel.h"

namespace hq::gen {
namespace {

class Total : public KernelGenerator<Total> {
 public:
  InputTensor x{"x", kDims};
  OutputTensor totals{"totals", kDims};

  void configure() {
    x.set_type(storage_type(input.dtype()));
    totals.set_type(storage_type(output.dtype()));
  }

  void generate() {
    const auto schedule = make_schedule(Pattern::kRowSum, space());
    Func terms("terms");
    terms(i, b, y, z) = codecs().decode(input.dtype(), padded(x)(i, b, y, z));
    const Expr total = schedule->sum(terms, {}, kRunLength)(0, b, y, z);
    totals(i, b, y, z) = store_if(block_exists(), codecs().encode(output.dtype(), total));
    set_layout(totals, kAnyStrides);

    Stages stages;
    stages.statistics = {{Scope::kRow, totals}};
    finish(*schedule, stages);
  }
};

}  // namespace
}  // namespace hq::gen

HALIDE_REGISTER_GENERATOR(hq::gen::Total, total)
