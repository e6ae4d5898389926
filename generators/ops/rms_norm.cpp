// A residual add and RMSNorm, and then an epilogue. `narrow` rounds to the dtype of x.
//
//   h = narrow(x + residual), which is written over the residual
//   y = narrow((h / sqrt(mean(h * h) + epsilon)) * (gamma + gamma_offset))
#include "numerics/rms.h"
#include "pipeline/epilogue.h"

namespace hq::gen {
namespace {

class RmsNorm : public KernelGenerator<RmsNorm> {
 public:
  Input<float> epsilon{"epsilon"};
  Input<float> gamma_offset{"gamma_offset"};
  InputTensor x{"x", kDims};
  AnyTensor gamma{"gamma"};
  // These two may be absent, and are written by also_store_if().
  InputTensor residual{"residual", kDims};
  InputTensor normed{"normed", kDims};
  Input<int> residual_dtype{"dtype_of_residual"};
  Input<int> normed_dtype{"dtype_of_normed"};
  Epilogue epilogue;

  void configure() {
    for (InputTensor* tensor : {&x, &residual, &normed}) {
      tensor->set_type(storage_type(input.dtype()));
    }
    epilogue.declare(*this);
  }

  void generate() {
    const auto schedule = epilogue.make_schedule(*this, Source::kRow);
    for (InputTensor* tensor : {&x, &residual, &normed}) set_layout(*tensor, kDenseColumns);
    set_layout(gamma.bits, kDenseColumns);
    const int held = schedule->held_columns();
    const Expr column = epilogue.column();

    // A row that is not held is added twice, so the residual is overwritten the second time.
    const Expr sum = add_residual(*schedule);
    const Func h =
        schedule->hold(defined_as("h", held > 0 ? also_as_residual(sum, inside_row(), i) : sum));
    const Expr term = decode(h(i, 0, y, z));
    const Func total = schedule->row_sum(defined_as("squares", term * term));
    const Func rstd = defined_as("rstd", inverse_rms(total(i, 0, y, z), row_width(), epsilon));

    const Expr h_bits = h(column, 0, y, z);
    const Expr unit = decode(h_bits) * rstd(held > 0 ? column / held : 0, 0, y, z);
    const Expr bits = codecs().encode_result(
        input.dtype(), unit * (weights(*schedule)(column, 0, y, z) + gamma_offset));
    Expr stored = bits;
    if (epilogue.quantizes()) {
      stored = also_store_if(bits, inside(), bits, normed(column, 0, y, z), normed_dtype != 0);
    }
    if (held == 0) stored = also_as_residual(stored, inside(), column, h_bits);

    Stages stages;
    stages.streamed = {x, residual};
    stages.per_row = {rstd};
    epilogue.finish(*this, *schedule, stages, bits, stored);
  }

 private:
  Expr decode(const Expr& bits) const { return codecs().decode(input.dtype(), bits); }
  Expr has_residual() const { return residual_dtype != 0; }

  // A load that is held is issued before the branch that uses it, and so needs that test itself.
  Expr load(Schedule& schedule, const Expr& element, const Expr& is_used) const {
    const Expr mask = schedule.held_columns() > 0 ? inside_row() && is_used : inside_row();
    return schedule.hold(defined_as("loaded", load_if(mask, element, x.type())))(i, 0, y, z);
  }

  Expr add_residual(Schedule& schedule) {
    const Expr own = load(schedule, x(i, 0, y, z), Halide::Internal::const_true());
    const Expr earlier = load(schedule, residual(i, 0, y, z), has_residual());
    return uniform_select(has_residual(), codecs().add(input.dtype(), own, earlier), own);
  }

  Expr also_as_residual(const Expr& value, const Expr& mask, const Expr& column,
                        const Expr& h = {}) {
    return also_store_if(value, mask, h.defined() ? h : value, residual(column, 0, y, z),
                         has_residual());
  }

  Func weights(Schedule& schedule) {
    const Expr element = gamma.bits(i, 0, 0, 0);
    const Expr same = decode(load(schedule, element, gamma.is(input.dtype())));
    if (input.dtype() == HQ_F32) return defined_as("weights", same);
    const Expr wide = plain_nan(from_bits(load_if(inside_row(), element, Halide::UInt(32))));
    return defined_as("weights", uniform_select(gamma.is(HQ_F32), wide, same));
  }
};

}  // namespace
}  // namespace hq::gen

HALIDE_REGISTER_GENERATOR(hq::gen::RmsNorm, rms_norm)
