// Quantization by row, where short rows lie end to end. A block is kShortRowsPerBlock of them, so
// that a vector spans several.
#include "pipeline/scale.h"

namespace hq::gen {
namespace {

class ShortRows : public KernelGenerator<ShortRows> {
 public:
  ScaleOptions options;
  Input<int> columns{"columns"};  // Of a short row.
  InputTensor x{"x", kDims};
  OutputTensor codes{"codes", kDims};
  OutputTensor scales{"scales", Halide::UInt(32), kDims};

  void configure() {
    x.set_type(storage_type(input.dtype()));
    codes.set_type(storage_type(output.dtype()));
  }

  void generate() {
    const auto schedule = make_schedule(Pattern::kShortRows, space(), {.short_row_width = columns});
    const auto scaler = make_scaler(*this, output.format(), options);
    // A vector that starts in a block's last row may reach into the next block, with no mask.
    const Expr reach = columns_of(values, b) + columns_of(values, b + 1);
    set_layout(x, kDenseColumns);
    const Func bits = defined_as("bits", load_if(i < reach, x(i, b, y, z), x.type()));

    const Expr largest = schedule->largest_magnitude(bits, Scope::kRow)(i, b, y, z);
    Func scaling("scaling");
    scaling(i, b, y, z) = Halide::Tuple(
        scaler->scaling(codecs().decode(input.dtype(), reinterpret(x.type(), largest))));
    const Func factors =
        schedule->spread(defined_as("factor", scaling(i, b, y, z)[Scaler::kFactor]), 0, columns);
    const Expr scaled = scaler->apply(codecs().decode(input.dtype(), bits(i, b, y, z)),
                                      Halide::Tuple(Expr(factors(i, b, y, z))));

    scales(i, b, y, z) =
        store_if(i * columns < columns_of(values, b), scaling(i, b, y, z)[Scaler::kScale]);
    set_layout(scales, kAnyStrides);
    Stages stages;
    stages.streamed = {x};
    stages.gathered = factors;
    stages.shared = {{Scope::kRow, scaling}};
    stages.elements = {define_elements(codes, codecs().encode_result(output.dtype(), scaled))};
    stages.statistics = {{Scope::kRow, scales}};
    finish(*schedule, stages);
  }
};

}  // namespace
}  // namespace hq::gen

HALIDE_REGISTER_GENERATOR(hq::gen::ShortRows, short_rows)
