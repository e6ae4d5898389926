// SwiGLU, and then an epilogue. `narrow` rounds to the dtype of the inputs.
//
//   y = narrow(narrow(silu(min(gate, limit))) * clamp(up, -limit, limit))
#include <limits>

#include "numerics/silu.h"
#include "pipeline/epilogue.h"

namespace hq::gen {
namespace {

class Swiglu : public KernelGenerator<Swiglu> {
 public:
  Input<bool> has_limit{"has_limit"};
  Input<float> limit{"limit"};
  InputTensor gates{"gates", kDims};
  InputTensor ups{"ups", kDims};
  Epilogue epilogue;

  void configure() {
    gates.set_type(storage_type(input.dtype()));
    ups.set_type(storage_type(input.dtype()));
    epilogue.declare(*this);
  }

  void generate() {
    const auto schedule = epilogue.make_schedule(*this, Source::kElements);
    const hq_dtype dtype = input.dtype();
    // Rounding keeps the order, so narrowing what was clamped is clamping to a narrowed limit.
    const auto limited = [&](InputTensor& tensor, const Expr& low) {
      const Expr bits = padded(tensor)(i, b, y, z);
      const Expr clamped = codecs().clamp(codecs().decode(dtype, bits), low, limit);
      return uniform_select(has_limit, codecs().encode_result(dtype, clamped), bits);
    };
    // In Funcs of their own, or Halide would take minutes over a software codec's many uses of
    // each.
    const Func gate = defined_as("gate", limited(gates, -std::numeric_limits<float>::infinity()));
    const Func silu = defined_as(
        "silu", narrowed_silu(codecs(), dtype, codecs().decode(dtype, gate(i, b, y, z))));
    const Expr product = codecs().multiply(dtype, silu(i, b, y, z), limited(ups, negated(limit)));

    Stages stages;
    stages.streamed = {gates, ups};
    epilogue.finish(*this, *schedule, stages, product, product);
  }
};

}  // namespace
}  // namespace hq::gen

HALIDE_REGISTER_GENERATOR(hq::gen::Swiglu, swiglu)
