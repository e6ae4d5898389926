// The largest magnitude of each block. Run again on its results, it gives that of a whole tensor,
// and in that last run it can go on to the tensor's scale.
#include "pipeline/scale.h"

namespace hq::gen {
namespace {

class Maximum : public KernelGenerator<Maximum> {
 public:
  ScaleOptions options;
  Input<bool> gives_global_scale{"gives_global_scale"};
  Extent scales_extent{"scales"};
  InputTensor x{"x", kDims};
  // The maxima; or the global scale; or, if there are `scales`, the factors that go with them.
  OutputTensor results{"results", Halide::UInt(32), kDims};
  OutputTensor scales{"scales", Halide::UInt(32), kDims};

  void configure() { x.set_type(storage_type(input.dtype())); }

  void generate() {
    const auto schedule = make_schedule(Pattern::kRowMaximum, space());
    const Expr largest = schedule->largest_magnitude(padded(x), Scope::kRow)(i, b, y, z);
    const Expr amax = codecs().decode(input.dtype(), reinterpret(x.type(), largest));
    // Every format with an f32 scale has the same rules.
    const std::vector<Expr> parts =
        make_scaler(*this, *find_format(HQ_E4M3), options)->scaling(amax);
    const Expr has_scales = scales_extent.rows > 0;
    Func scaling("scaling");
    scaling(i, b, y, z) = {select(has_scales, parts[Scaler::kFactor], gives_global_scale,
                                  global_scale_for(*find_format(HQ_NVFP4), amax), amax),
                           parts[Scaler::kScale]};

    const Halide::Tuple block(scaling(0, b, y, z));
    results(i, b, y, z) = store_if(block_exists(), to_bits(block[Scaler::kFactor]));
    scales(i, b, y, z) = store_if(block_exists() && has_scales, block[Scaler::kScale]);
    set_layout(results, kAnyStrides);
    set_layout(scales, kAnyStrides);

    Stages stages;
    stages.streamed = {x};
    stages.shared = {{Scope::kRow, scaling}};
    stages.statistics = {{Scope::kRow, results}, {Scope::kRow, scales}};
    finish(*schedule, stages);
  }
};

}  // namespace
}  // namespace hq::gen

HALIDE_REGISTER_GENERATOR(hq::gen::Maximum, maximum)
