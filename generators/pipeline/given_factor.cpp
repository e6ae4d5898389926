#include "pipeline/given_factor.h"

#include "numerics/divisor.h"

namespace hq::gen {
namespace {

enum Part { kMultiplier, kDivisor, kReciprocal, kLow };

// A product would be a longer dividend.
bool divides_halves(const Kernel& kernel, const Expr& divides) {
  return kernel.division_is_slow() && kernel.input.dtype() != HQ_F32 &&
         Halide::Internal::is_const_one(divides);
}

}  // namespace

Expr GivenFactor::apply(const Kernel& kernel, const Expr& factor, const Expr& divides,
                        const Expr& value, Stages& stages) {
  const Halide::Tuple parts(
      stages.parameters.emplace_back(parts_of(kernel, factor, divides))(0, b, y, z));
  stages.divides = true;
  if (divides_halves(kernel, divides)) {
    return DivisorOfHalves::divide(value, parts[kDivisor], {parts[kReciprocal], parts[kLow]});
  }
  const Expr product = value * parts[kMultiplier];
  if (!kernel.division_is_slow()) return uniform_select(divides, value / parts[kDivisor], product);
  // On a GPU a branch would hold back the loads, and cost more than a step that changes nothing.
  return Divisor(parts[kDivisor], parts[kReciprocal]).divide(product, TinyQuotients::kSignOnly);
}

Func GivenFactor::parts_of(const Kernel& kernel, const Expr& factor, const Expr& divides) {
  const Expr given = plain_nan(factor);
  const Expr divisor = select(divides, given, 1.F);
  std::vector<Expr> parts{select(divides, 1.F, given), divisor};
  if (divides_halves(kernel, divides)) {
    const auto [high, low] = DivisorOfHalves::reciprocal_of(divisor, 1.F / divisor);
    parts.insert(parts.end(), {high, low});
  } else if (kernel.division_is_slow()) {
    parts.push_back(Divisor::reciprocal_of(divisor, TinyQuotients::kSignOnly));
  }
  set_layout(factor_copy_.bits, kAnyStrides);
  parts.back() = also_store_if(parts.back(), y < 1 && b < 1 && factor_copy_.is_present(),
                               to_bits(given), factor_copy_.bits(0, 0, 0, 0));
  Func parameters("parameters");
  parameters(i, b, y, z) = Halide::Tuple(parts);
  return parameters;
}

}  // namespace hq::gen
