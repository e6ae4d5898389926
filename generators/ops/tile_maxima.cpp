// The largest magnitude of each row and each column of each tile, as f32. Run again on its results,
// it gives those of whole rows and columns.
#include "pipeline/kernel.h"

namespace hq::gen {
namespace {

class TileMaxima : public KernelGenerator<TileMaxima> {
 public:
  Extent of_row_maxima{"row_maxima"};
  InputTensor x{"x", kDims};
  OutputTensor column_maxima{"column_maxima", Halide::UInt(32), kDims};
  OutputTensor row_maxima{"row_maxima", Halide::UInt(32), kDims};  // It may be absent.

  void configure() { x.set_type(storage_type(input.dtype())); }

  void generate() {
    const auto schedule = make_schedule(Pattern::kTile, space());
    const Func bits = schedule->stage(padded(x));
    Stages stages;
    stages.streamed = {x};
    const auto define = [&](OutputTensor& maxima, Scope scope, const Expr& wanted) {
      const Expr largest = schedule->largest_magnitude(bits, scope)(i, b, y, z);
      const Func amax =
          defined_as("amax", codecs().decode(input.dtype(), reinterpret(x.type(), largest)));
      maxima(i, b, y, z) = store_if(wanted, to_bits(amax(i, b, y, z)));
      set_layout(maxima, kAnyStrides);
      stages.shared.push_back({scope, amax});
      stages.statistics.push_back({scope, maxima});
    };
    define(column_maxima, Scope::kColumn, i < columns_of(values, b));
    define(row_maxima, Scope::kRow, y < of_row_maxima.rows);
    finish(*schedule, stages);
  }
};

}  // namespace
}  // namespace hq::gen

HALIDE_REGISTER_GENERATOR(hq::gen::TileMaxima, tile_maxima)
