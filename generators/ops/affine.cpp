// Affine fake quantization and its gradient. A channel is a whole block, or with `per_column` a few
// neighbouring columns of every row.
//
//   q  = rne(x * (1 / scale)) + zero_point; a float zero point is added before the rounding
//   y  = (clamp(q, quant_min, quant_max) - zero_point) * scale
//   dx = dy where that clamp changes nothing, and otherwise dy * 0
#include "pipeline/kernel.h"

namespace hq::gen {
namespace {

class Affine : public KernelGenerator<Affine> {
 public:
  DirectionParam direction;
  Halide::GeneratorParam<bool> per_column{"per_column", false};

  Input<float> quant_min{"quant_min"};
  Input<float> quant_max{"quant_max"};
  Input<bool> adds_before_rounding{"adds_before_rounding"};
  // Used where there are no tensors.
  Input<float> fixed_scale{"fixed_scale"};
  Input<float> fixed_zero_point{"fixed_zero_point"};
  // With `per_column`, the channels repeat along a row.
  Input<int> channel_width{"channel_width"};
  Input<int> channels{"channels"};
  AnyTensor scale{"scale"};
  AnyTensor zero_point{"zero_point"};
  InputTensor x{"x", kDims};
  OutputTensor result{"result", kDims};

  void configure() {
    x.set_type(storage_type(input.dtype()));
    result.set_type(storage_type(input.dtype()));
    if (direction.is_backward()) dy_ = add_input_tensor("dy", storage_type(input.dtype()));
  }

  void generate() {
    const auto schedule = make_schedule(per_column ? Pattern::kColumnMap : Pattern::kMap, space());
    const Func given = read_channel();
    Func parameters = parameters_from(given);
    if (per_column)
      parameters = schedule->spread(parameters, (first_block + b) * width, channel_width);
    const Halide::Tuple channel(per_column ? parameters(i, b, 0, 0) : parameters(0, b, y, z));
    const Expr value = codecs().decode(input.dtype(), padded(x)(i, b, y, z));
    const Expr q =
        codecs().round_to_integer(value * channel[kInverse] + channel[kBefore]) + channel[kAfter];
    // NaN goes to the lower bound.
    const Expr raised = select(q >= quant_min, q, quant_min);
    const Expr clamped = select(quant_max < raised, quant_max, raised);

    Stages stages;
    stages.streamed = {x};
    stages.gathered = given;
    stages.parameters = {parameters};
    Expr answer = (clamped - (channel[kBefore] + channel[kAfter])) * channel[kScale];
    if (direction.is_backward()) {
      answer =
          codecs().decode(input.dtype(), padded(*dy_)(i, b, y, z)) * select(clamped == q, 1.F, 0.F);
      stages.streamed.push_back(*dy_);
    }
    stages.elements = {define_elements(result, codecs().encode_result(input.dtype(), answer))};
    finish(*schedule, stages);
  }

 private:
  enum Part { kScale, kInverse, kBefore, kAfter };

  // Its scale and its zero point. With `per_column`, `i` counts the channels' runs.
  Func read_channel() {
    const auto read = [&](AnyTensor& tensor, const std::vector<hq_dtype>& dtypes,
                          const Expr& fixed) {
      if (!per_column)
        return select(tensor.is_present(), number(tensor, dtypes, block_exists()), fixed);
      const Expr channel = i - divide_by_invariant(i, channels) * channels;
      return number_at(tensor, dtypes, cast<int64_t>(channel) * tensor.bits.dim(0).stride());
    };
    Func given("given");
    given(i, b, y, z) = {read(scale, {HQ_F32}, fixed_scale),
                         read(zero_point, {HQ_INT32, HQ_F32, HQ_F16}, fixed_zero_point)};
    return given;
  }

  Func parameters_from(const Func& given) const {
    const Expr step = plain_nan(given(i, b, y, z)[0]);
    const Expr zero = plain_nan(given(i, b, y, z)[1]);
    // The zero point is added on one side of the rounding, and -0, which changes nothing, on the
    // other.
    const Expr nothing = from_bits(u32(0x80000000));
    Func parameters("parameters");
    parameters(i, b, y, z) = {step, 1.F / step, select(adds_before_rounding, zero, nothing),
                              select(adds_before_rounding, nothing, zero)};
    return parameters;
  }

  InputTensor* dy_ = nullptr;
};

}  // namespace
}  // namespace hq::gen

HALIDE_REGISTER_GENERATOR(hq::gen::Affine, affine)
