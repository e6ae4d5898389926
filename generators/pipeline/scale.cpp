#include "pipeline/scale.h"

#include <cmath>
#include <limits>

#include "numerics/divisor.h"

namespace hq::gen {
namespace {

using Halide::Tuple;

constexpr float kLargestFloat = std::numeric_limits<float>::max();

Expr is_nan_or_infinite(const Expr& amax) {
  return reinterpret<int32_t>(amax) >= static_cast<int>(kInfinityBits);
}

Expr nan_if(const Expr& condition, const Expr& value) {
  return from_bits(select(condition, u32(kNanBits), to_bits(value)));
}

// NaN stays NaN.
Expr at_most(const Expr& value, float limit) { return select(limit < value, limit, value); }

// With a = max(amax, amax_floor) and T = scale_max:
//   divide     s = a / T, as it is stored, or 1 if that is 0     code = encode(x / s)
//   multiply   m = T / a, and s = 1 / m                          code = encode(x * m)
//   pow2       the same, with the mantissa of m cleared
class QuotientScaler : public Scaler {
 public:
  QuotientScaler(const Kernel& kernel, const Format& format, const ScaleOptions& options,
                 Division division)
      : codecs_(kernel.codecs()),
        dtype_(format.scales_for(kernel.input.dtype())),
        options_(options),
        divides_(format.rules.size() == 0 ? Halide::Internal::const_true() : Expr(options.divides)),
        uses_reciprocal_(kernel.division_is_slow()),
        divides_halves_(uses_reciprocal_ && kernel.input.dtype() != HQ_F32 &&
                        division == Division::kQuickest) {}

  std::vector<Expr> scaling(const Expr& amax) const override {
    const Expr floored = max(amax, options_.amax_floor);
    const Expr& top = options_.scale_max;
    const Expr quotient =
        as_stored(select(divides_, floored, top) / select(divides_, top, floored));
    const Expr bounded = select(to_bits(quotient) == u32(kInfinityBits), 0x1.FEp127F, quotient);
    const Expr kept_bits = select(options_.power_of_two, u32(kInfinityBits), u32(~0U));
    const Expr is_zero = select(divides_, quotient, floored) == 0.F;
    const Expr factor = nan_if(is_nan_or_infinite(amax),
                               select(is_zero, 1.F, from_bits(to_bits(bounded) & kept_bits)));
    const auto scale = [&](const Expr& inverse) {
      return bits_of(select(divides_ || is_nan(factor), factor, inverse));
    };
    if (!uses_reciprocal_) return {factor, scale(1.F / factor)};
    if (divides_halves_) {
      const auto [high, low] = DivisorOfHalves::reciprocal_of(factor, 1.F / factor);
      return {factor, scale(1.F / factor), high, low};
    }

    // A power of two that brings the divisor near 1. No element then overflows, and one that
    // underflows is far too small for a code, and keeps its sign.
    const Expr normalizer = from_bits(u32(254U << 23) - (to_bits(factor) & u32(kInfinityBits)));
    const Expr reciprocal = 1.F / select(divides_, factor * normalizer, factor);
    return {factor, scale(reciprocal), normalizer, reciprocal};
  }

  Expr apply(const Expr& value, const Tuple& scaling) const override {
    const Expr& factor = scaling[kFactor];
    return uniform_select(divides_, quotient(value, scaling), value * factor);
  }

 private:
  enum MoreParts { kNormalizer = kScale + 1, kReciprocal };
  enum PartsForHalves { kHigh = kScale + 1, kLow };

  Expr quotient(const Expr& value, const Tuple& scaling) const {
    const Expr& factor = scaling[kFactor];
    if (!uses_reciprocal_) return value / factor;
    if (divides_halves_)
      return DivisorOfHalves::divide(value, factor, {scaling[kHigh], scaling[kLow]});
    return corrected_quotient(value * scaling[kNormalizer], factor * scaling[kNormalizer],
                              scaling[kReciprocal]);
  }

  Expr as_stored(const Expr& scale) const {
    return codecs_.decode(dtype_, codecs_.encode(dtype_, scale, Halide::Internal::const_false()));
  }

  // Hardware's conversions choose a NaN of their own.
  Expr bits_of(const Expr& scale) const {
    if (dtype_ == HQ_F32) return to_bits(scale);
    const Expr bits = codecs_.encode(dtype_, scale, Halide::Internal::const_false());
    return select(is_nan(scale), u32(dtype_ == HQ_F16 ? 0x7E00 : 0x7FC0), cast<uint32_t>(bits));
  }

  Codecs codecs_;
  hq_dtype dtype_;
  const ScaleOptions& options_;
  Expr divides_;
  bool uses_reciprocal_;
  bool divides_halves_;
};

// With emax the exponent of the largest code:
//   byte = max(((bits(amax) + carry) >> 23) - emax, 0)     code = encode(x * 2^(127 - byte))
class ExponentScaler : public Scaler {
 public:
  ExponentScaler(const Format& format, const ScaleOptions& options)
      : emax_(std::ilogb(info(format.codes).largest)), carry_(options.exponent_carry) {}

  std::vector<Expr> scaling(const Expr& amax) const override {
    const Expr exponent = (to_bits(amax) + reinterpret<uint32_t>(carry_)) >> 23;
    const Expr byte = reinterpret<uint32_t>(max(reinterpret<int32_t>(exponent) - emax_, 0));
    const Expr is_bad = is_nan_or_infinite(amax);
    return {nan_if(is_bad, from_bits((u32(254) - byte) << 23)), select(is_bad, u32(255), byte)};
  }

 private:
  int emax_;
  Expr carry_;
};

// With g the global scale and T the largest code:
//   s = encode(amax * (g * (1 / T)))     code = encode(x * min(1 / (s * (1 / g)), FLT_MAX))
class TwoLevelScaler : public Scaler {
 public:
  TwoLevelScaler(const Kernel& kernel, const Format& format, ScaleOptions& options)
      : codecs_(kernel.codecs()),
        format_(format),
        global_scale_(Kernel::only_f32(options.global_scale)) {}

  std::vector<Expr> scaling(const Expr& amax) const override {
    const Expr wanted = amax * (global_scale_ * (1.F / format_.scale_max));
    const Expr scale = codecs_.encode(format_.scales, wanted, Halide::Internal::const_false());
    const Expr inverse = if_valid_global_scale(global_scale_, 1.F / global_scale_);
    const Expr step = codecs_.decode(format_.scales, scale) * inverse;
    const Expr is_bad = is_nan_or_infinite(amax) || is_nan(step);
    return {nan_if(is_bad, at_most(1.F / step, kLargestFloat)),
            select(amax == 0.F, u32(0), is_bad, u32(0x7F), cast<uint32_t>(scale))};
  }

 private:
  Codecs codecs_;
  const Format& format_;
  Expr global_scale_;
};

}  // namespace

std::unique_ptr<Scaler> make_scaler(const Kernel& kernel, const Format& format,
                                    ScaleOptions& options, Division division) {
  switch (format.scaling) {
    case Scaling::kQuotient:
      return std::make_unique<QuotientScaler>(kernel, format, options, division);
    case Scaling::kExponent:
      return std::make_unique<ExponentScaler>(format, options);
    case Scaling::kTwoLevel:
      return std::make_unique<TwoLevelScaler>(kernel, format, options);
  }
  return nullptr;
}

Expr global_scale_for(const Format& format, const Expr& amax) {
  const float top = info(format.scales).largest * format.scale_max;
  return select(amax == 0.F || is_nan_or_infinite(amax), 1.F, at_most(top / amax, kLargestFloat));
}

Expr if_valid_global_scale(const Expr& global_scale, const Expr& value) {
  const Expr bits = reinterpret<int32_t>(global_scale);
  return nan_if(bits <= 0 || bits >= static_cast<int>(kInfinityBits), value);
}

}  // namespace hq::gen
