// Fake quantization with a learned scale, and perhaps a learned offset, for each block; and its
// gradients, by the straight-through estimator. With p = max(scale, eps) and L = half_levels:
//
//   symmetric    y = clamp(rne(w / p), low, high) * p
//   asymmetric   y = (rne(clamp((w - offset) / (p * L), low, high) * L - 0.5) + 0.5) * p + offset
#include "numerics/divisor.h"
#include "numerics/sum.h"
#include "pipeline/kernel.h"

namespace hq::gen {
namespace {

// What becomes of a weight.
struct Level {
  Expr steps;      // The result, in units of the scale.
  Expr inside;     // Whether it was left unclamped.
  Expr unrounded;  // The weight, in the same units.
};

class Qat : public KernelGenerator<Qat> {
 public:
  DirectionParam direction;
  Halide::GeneratorParam<bool> asymmetric{"asymmetric", false};

  Input<float> eps{"eps"};
  Input<float> low{"low"};  // min_v, or -clip_val
  Input<float> high{"high"};
  Input<float> half_levels{"half_levels"};  // Only if asymmetric.
  AnyTensor scale{"scale"};
  AnyTensor offset{"offset"};
  InputTensor weight{"weight", kDims};

  void configure() {
    weight.set_type(storage_type(input.dtype()));
    if (!direction.is_backward()) {
      y_ = add_output_tensor("result", storage_type(input.dtype()));
      return;
    }
    g_ = add_input_tensor("g", storage_type(input.dtype()));
    dw_ = add_input_tensor("result", storage_type(input.dtype()));  // Written by also_store_if().
    dscale_dtype_ = add_input<int>("dtype_of_dscale");
    dscale_ = add_output_tensor("dscale", Halide::UInt(32));
    if (asymmetric) doffset_ = add_output_tensor("doffset", Halide::UInt(32));
  }

  void generate() {
    const Expr given = number(scale, or_f32(input.dtype()), block_exists());
    const Expr live = given > eps;
    const Expr step = select(live, given, eps);
    const Expr span = asymmetric ? step * half_levels : step;
    std::vector<Expr> parts{
        step, span,
        asymmetric ? plain_nan(number(offset, or_f32(input.dtype()), block_exists())) : Expr(0.F)};
    // Rounding hides the last places of a tiny ratio from the result, but not from its gradient.
    const auto tiny = direction.is_backward() ? TinyQuotients::kExact : TinyQuotients::kSignOnly;
    if (division_is_slow()) parts.push_back(Divisor::reciprocal_of(span, tiny));
    Func parameters("parameters");
    parameters(i, b, y, z) = Halide::Tuple(parts);

    const Halide::Tuple block(parameters(0, b, y, z));
    const Divisor divisor(block[kSpan], division_is_slow() ? block[kReciprocal] : Expr());
    const Expr w = codecs().decode(input.dtype(), padded(weight)(i, b, y, z));
    const Expr ratio = divisor.divide(asymmetric ? w - block[kOffset] : w, tiny);

    Stages stages;
    stages.streamed = {weight};
    stages.parameters = {parameters};
    stages.divides = true;
    const auto schedule =
        make_schedule(direction.is_backward() ? Pattern::kRowSum : Pattern::kMap, space());
    if (direction.is_backward()) {
      define_gradients(*schedule, ratio, live, stages);
    } else {
      const Expr steps = level_of(ratio).steps;
      const Expr restored =
          asymmetric ? steps * block[kStep] + block[kOffset] : (steps + 0.F) * block[kStep];
      stages.elements = {define_elements(*y_, codecs().encode_result(input.dtype(), restored))};
    }
    finish(*schedule, stages);
  }

 private:
  enum Part { kStep, kSpan, kOffset, kReciprocal };

  Level level_of(const Expr& ratio) const {
    if (!asymmetric) {
      const Expr rounded = codecs().round_to_integer(ratio);
      const Expr steps = codecs().clamp(rounded, low, high);
      return {steps, steps == rounded, ratio};
    }
    const Expr clipped = codecs().clamp(ratio, low, high);
    const Expr unrounded = clipped * half_levels;
    return {codecs().round_to_integer(unrounded - 0.5F) + 0.5F, clipped == ratio, unrounded};
  }

  void define_gradients(Schedule& schedule, const Expr& ratio, const Expr& live, Stages& stages) {
    Func ratios("ratios");
    ratios(i, b, y, z) = ratio;
    const Level level = level_of(ratios(i, b, y, z));
    const Expr g_bits = padded(*g_)(i, b, y, z);
    const Expr g = codecs().decode(input.dtype(), g_bits);
    std::vector<Expr> parts{g * (level.steps - select(level.inside, level.unrounded, 0.F))};
    if (asymmetric) parts.push_back(select(level.inside, 0.F, g));

    // It comes last, because it may be written over g.
    set_layout(*dw_, kDenseColumns);
    const Expr dw = select(level.inside, g_bits, Halide::cast(g_bits.type(), 0));
    parts.back() = also_store_if(parts.back(), inside(), dw, (*dw_)(i, b, y, z));
    stages.streamed.push_back(*g_);
    stages.by_products = {*dw_};

    Func terms("terms");
    terms(i, b, y, z) = Halide::Tuple(parts);
    const std::vector<Expr> sums = parts_at(schedule.sum(terms, {ratios}, kRunLength), 0);

    // Behind a select, Halide would skip the sum of a dead scale, and dw with it.
    const Expr dscale = from_bits(to_bits(sums[0]) & select(live, u32(~0U), u32(0)));
    define_sum(*dscale_, *dscale_dtype_ == HQ_F32, dscale, stages);
    if (asymmetric) define_sum(*doffset_, offset.is(HQ_F32), sums[1], stages);
  }

  void define_sum(OutputTensor& tensor, const Expr& is_f32, const Expr& sum, Stages& stages) const {
    const auto as = [&](hq_dtype dtype) {
      return store_if(block_exists(), codecs().encode(dtype, sum), Halide::UInt(32));
    };
    tensor(i, b, y, z) = input.dtype() == HQ_F32
                             ? as(input.dtype())
                             : uniform_select(is_f32, as(HQ_F32), as(input.dtype()));
    set_layout(tensor, kAnyStrides);
    stages.statistics.push_back({Scope::kRow, tensor});
  }

  OutputTensor* y_ = nullptr;
  InputTensor* g_ = nullptr;
  InputTensor* dw_ = nullptr;
  Input<int>* dscale_dtype_ = nullptr;
  OutputTensor* dscale_ = nullptr;
  OutputTensor* doffset_ = nullptr;
};

}  // namespace
}  // namespace hq::gen

HALIDE_REGISTER_GENERATOR(hq::gen::Qat, qat)
