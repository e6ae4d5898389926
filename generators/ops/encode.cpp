// The saturating cast, by itself or with `scaled` under one factor for the whole tensor:
//
//   code = encode(x), or encode(x / factor), or encode(x * factor)
#include "numerics/divisor.h"
#include "pipeline/kernel.h"

namespace hq::gen {
namespace {

class Encode : public KernelGenerator<Encode> {
 public:
  Halide::GeneratorParam<bool> scaled{"scaled", false};

  Input<bool> divides{"divides"};
  InputTensor x{"x", kDims};
  AnyTensor factor{"factor"};
  AnyTensor factor_copy{"factor_copy"};  // Written by also_store_if(), which saves a launch.
  OutputTensor codes{"codes", kDims};

  void configure() {
    x.set_type(storage_type(input.dtype()));
    codes.set_type(storage_type(output.dtype()));
  }

  void generate() {
    Stages stages;
    stages.streamed = {x};
    const Expr value = codecs().decode(input.dtype(), padded(x)(i, b, y, z));
    const Expr code = scaled ? codecs().encode_result(output.dtype(), scale(value, stages))
                             : codecs().encode(output.dtype(), value);
    stages.elements = {define_elements(codes, code)};
    Space covered = space();
    if (scaled) covered.width = max(covered.width, 1);  // An empty tensor has a factor too.
    finish(*make_schedule(Pattern::kMap, covered), stages);
  }

 private:
  enum Part { kMultiplier, kDivisor, kReciprocal };

  Expr scale(const Expr& value, Stages& stages) {
    stages.parameters = {read_factor()};
    stages.divides = true;
    const Halide::Tuple parts(stages.parameters[0](0, b, y, z));
    const Expr product = value * parts[kMultiplier];
    if (!division_is_slow()) return uniform_select(divides, value / parts[kDivisor], product);
    // On a GPU a branch would hold back the loads, and cost more than a step that changes nothing.
    return Divisor(parts[kDivisor], parts[kReciprocal]).divide(product, TinyQuotients::kSignOnly);
  }

  Func read_factor() {
    const Expr given = plain_nan(only_f32(factor));
    const Expr divisor = select(divides, given, 1.F);
    std::vector<Expr> parts{select(divides, 1.F, given), divisor};
    if (division_is_slow()) parts.push_back(Divisor::reciprocal_of(divisor));
    set_layout(factor_copy.bits, kAnyStrides);
    parts.back() = also_store_if(parts.back(), y < 1 && b < 1 && factor_copy.is_present(),
                                 to_bits(given), factor_copy.bits(0, 0, 0, 0));
    Func parameters("parameters");
    parameters(i, b, y, z) = Halide::Tuple(parts);
    return parameters;
  }
};

}  // namespace
}  // namespace hq::gen

HALIDE_REGISTER_GENERATOR(hq::gen::Encode, encode)
