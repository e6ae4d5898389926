// Dynamic quantization: a scale for each block from its largest magnitude, then the codes.
// With `transposed`, the same read of x also gives the result for its transpose. Blocks may
// then be larger than a tile, if their largest magnitudes are given.
#include "pipeline/quantizer.h"

namespace hq::gen {
namespace {

class Quantize : public KernelGenerator<Quantize> {
 public:
  Halide::GeneratorParam<bool> tiles{"tiles", false};  // Blocks of 128 rows rather than one.
  Halide::GeneratorParam<bool> transposed{"transposed", false};

  ScaleOptions options;
  Input<bool> transposed_only{"transposed_only"};
  InputTensor x{"x", kDims};
  QuantizedOutputs direct{""};
  QuantizedOutputs of_transpose{"_t"};
  PackedScales packed{"packed"};
  PackedScales packed_t{"packed_t"};
  Counts counts;
  Extent of_row_maxima{"row_maxima"};
  Extent of_column_maxima{"column_maxima"};
  Input<Halide::Buffer<uint32_t, kDims>> row_maxima{"row_maxima"};  // With `tiles`, of all.
  Input<Halide::Buffer<uint32_t, kDims>> column_maxima{"column_maxima"};

  void configure() {
    x.set_type(storage_type(input.dtype()));
    direct.declare(*this, segment_width() == 0 ? &packed : nullptr);
    if (transposed) of_transpose.declare(*this, &packed_t);
  }

  void generate() {
    Space covered = direct.covering(space());
    if (transposed) covered.rows = of_transpose.covering(covered).rows;
    const Pattern pattern = tiles || transposed ? Pattern::kTile : Pattern::kRowMaximum;
    if (pattern == Pattern::kRowMaximum) heed(counts);
    const auto schedule = make_schedule(pattern, covered, {.segment_width = segment_width()});
    Stages stages;
    stages.streamed = {x};
    Quantizer quantizer(*this, options, *schedule, stages,
                        transposed ? Division::kCompact : Division::kQuickest);

    const Func bits = schedule->stage(padded(x));
    const Scope scope = tiles ? Scope::kTile : Scope::kRow;
    const Scoped scaling = quantizer.scale(bits, scope, outer_maximum(scope));
    if (transposed) {
      store_both_ways(quantizer, bits, scaling, schedule->keeps_codes_to_transpose());
    } else {
      quantizer.store(direct, quantizer.encode(bits, scaling), scaling, inside());
    }
    finish(*schedule, stages);
  }

 private:
  int segment_width() const { return Quantizer::segment_width(output.format()); }

  Expr outer_maximum(Scope scope) {
    set_layout(row_maxima, kDenseRows);
    set_layout(column_maxima, kDenseColumns);
    if (!transposed) return {};
    const Halide::Type bits = Halide::UInt(32);
    if (scope == Scope::kColumn) {
      return load_if(i < columns_of(of_column_maxima, b), column_maxima(i, b, 0, z), bits);
    }
    const Expr row = scope == Scope::kRow ? Expr(y) : 0;
    return load_if(row < of_row_maxima.rows, row_maxima(0, 0, row, z), bits);
  }

  // A tile has the same codes either way round. A row's differ from a column's.
  void store_both_ways(Quantizer& quantizer, const Func& bits, const Scoped& scaling,
                       bool codes_are_kept) {
    const Scoped scaling_t =
        tiles ? scaling : quantizer.scale(bits, Scope::kColumn, outer_maximum(Scope::kColumn));
    Func codes_t("codes_to_transpose");
    codes_t(i, b, y, z) = quantizer.encode(bits, scaling_t);
    const Expr codes =
        tiles && codes_are_kept ? codes_t(i, b, y, z) : quantizer.encode(bits, scaling);
    quantizer.store(direct, codes, scaling, inside() && !transposed_only);
    quantizer.store_transposed(of_transpose, codes_t, scaling_t);
  }
};

}  // namespace
}  // namespace hq::gen

HALIDE_REGISTER_GENERATOR(hq::gen::Quantize, quantize)
