// Fake quantization with a learned scale, and perhaps a learned offset, for each block; and its
// gradients, by the straight-through estimator.
#include "kernel.h"
#include "numerics/sum.h"

namespace hq::gen {
namespace {

// What becomes of a weight.
struct Level {
  Expr steps;      // The result, in units of the scale.
  Expr inside;     // Whether it was left unclamped.
  Expr unrounded;  // The weight, in the same units.
};

class Qat : public Kernel<Qat> {
 public:
  DirectionParam direction;
  Halide::GeneratorParam<bool> asymmetric{"asymmetric", false};

  Input<float> eps{"eps"};
  Input<float> low{"low"};  // min_v, or -clip_val
  Input<float> high{"high"};
  Input<float> half_levels{"half_levels"};  // Only if asymmetric.
  Input<bool> dscale_is_f32{"dscale_is_f32"};
  AnyTensor scale{"scale"};
  AnyTensor offset{"offset"};
  InputTensor weight{"weight", kDims};
  OutputTensor result{"result", kDims};  // y or dw

  void configure() {
    weight.set_type(storage_type(input));
    result.set_type(storage_type(input));
    if (!direction.is_backward()) return;
    g_ = add_input_tensor("g", storage_type(input));
    dscale_ = add_output_tensor("dscale", Halide::UInt(32));
    if (asymmetric) doffset_ = add_output_tensor("doffset", Halide::UInt(32));
  }

  void generate() {
    const Expr given = number(scale, or_f32(input), block_exists());
    const Expr live = given > eps;
    Func parameters("parameters");
    parameters(i, b, y, z) = {
        select(live, given, eps), select(live, 1, 0),
        asymmetric ? plain_nan(number(offset, or_f32(input), block_exists())) : Expr(0.F)};
    const Halide::Tuple block(parameters(0, b, y, z));
    const Expr w = codecs().decode(input, padded(weight)(i, b, y, z));
    const Expr ratio =
        asymmetric ? (w - block[kOffset]) / (block[kStep] * half_levels) : w / block[kStep];

    Stages stages;
    stages.streamed = {weight};
    stages.parameters = {parameters};
    const auto schedule =
        make_schedule(direction.is_backward() ? Pattern::kRowSum : Pattern::kMap, space());
    if (direction.is_backward()) {
      define_gradients(*schedule, ratio, block[kLive] != 0, stages);
    } else {
      const Expr steps = level_of(ratio).steps;
      const Expr restored =
          asymmetric ? steps * block[kStep] + block[kOffset] : (steps + 0.F) * block[kStep];
      stages.elements = {define_elements(result, codecs().encode_result(input, restored))};
    }
    finish(*schedule, stages);
  }

 private:
  enum Part { kStep, kLive, kOffset };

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
    const Expr g_bits = padded(*g_)(i, b, y, z);
    const Expr dw = select(level_of(ratio).inside, g_bits, Halide::cast(g_bits.type(), 0));
    stages.streamed.push_back(*g_);
    stages.elements = {define_elements(result, dw)};

    // Both sums use it.
    Func ratios("ratios");
    ratios(i, b, y, z) = ratio;
    const Level level = level_of(ratios(i, b, y, z));
    const Expr g = codecs().decode(input, g_bits);
    std::vector<Expr> parts{g * (level.steps - select(level.inside, level.unrounded, 0.F))};
    if (asymmetric) parts.push_back(select(level.inside, 0.F, g));
    Func terms("terms");
    terms(i, b, y, z) = Halide::Tuple(parts);
    const std::vector<Expr> sums = parts_at(schedule.sum(terms, {ratios}), 0);

    define_sum(*dscale_, dscale_is_f32, select(live, sums[0], 0.F), stages);
    if (asymmetric) define_sum(*doffset_, offset.is(DType::kF32), sums[1], stages);
  }

  void define_sum(OutputTensor& tensor, const Expr& is_f32, const Expr& sum, Stages& stages) const {
    const auto as = [&](DType dtype) {
      return store_if(block_exists(), codecs().encode(dtype, sum), Halide::UInt(32));
    };
    tensor(i, b, y, z) =
        input == DType::kF32 ? as(input) : uniform_select(is_f32, as(DType::kF32), as(input));
    set_layout(tensor, kAnyStrides);
    stages.statistics.push_back({Scope::kRow, tensor});
  }

  InputTensor* g_ = nullptr;
  OutputTensor* dscale_ = nullptr;
  OutputTensor* doffset_ = nullptr;
};

}  // namespace
}  // namespace hq::gen

HALIDE_REGISTER_GENERATOR(hq::gen::Qat, qat)
