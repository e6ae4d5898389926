// Dynamic quantization: a scale for each block from its largest magnitude, then the codes.
// With `transposed`, the same read of x also gives the result for its transpose.
#include "numerics/scale_rule.h"
#include "pipeline/kernel.h"

namespace hq::gen {
namespace {

class Quantize : public Kernel<Quantize> {
 public:
  Halide::GeneratorParam<bool> tiles{"tiles", false};  // Blocks of 128 rows rather than one.
  Halide::GeneratorParam<bool> transposed{"transposed", false};

  // The scales reach past the values where they are padded. They count rows as the values do.
  Extent scales_extent{"scales"};
  Extent scales_t_extent{"scales_t"};
  Input<bool> divides{"divides"};
  Input<bool> power_of_two{"power_of_two"};
  Input<float> amax_floor{"amax_floor"};
  Input<float> scale_max{"scale_max"};
  // `scales` and `exponents` are the same tensor, as floats and as ue8m0 bytes. This says which.
  Input<bool> packed{"packed"};
  Input<bool> transposed_only{"transposed_only"};
  InputTensor x{"x", kDims};

  void configure() {
    x.set_type(storage_type(input));
    direct_ = add_outputs("");
    if (transposed) transposed_ = add_outputs("_t");
  }

  void generate() {
    Space covered = space();
    covered.blocks = max(covered.blocks, scales_extent.blocks);
    covered.rows = max(covered.rows, scales_extent.rows, scales_t_extent.rows);
    const auto schedule =
        make_schedule(tiles || transposed ? Pattern::kTile : Pattern::kRowMaximum, covered);
    // Only Paddle's operator has a transposed result, and it never divides.
    rule_ = {transposed ? Expr(Halide::Internal::const_false()) : Expr(divides), power_of_two,
             amax_floor, scale_max, division_is_slow()};
    bits_ = schedule->stage(padded(x));
    stages_.streamed = {x};
    stages_.divides = !transposed;

    const Scoped scaling = scaling_for(*schedule, tiles ? Scope::kTile : Scope::kRow);
    Func codes_to_turn("codes_to_turn");
    // A tile has the same codes either way round.
    const bool encodes_once = tiles && transposed && schedule->stores_codes_to_turn();
    if (encodes_once) codes_to_turn(i, b, y, z) = code(scaling);
    define_direct(scaling, encodes_once ? codes_to_turn(i, b, y, z) : code(scaling));
    if (transposed) {
      const Scoped turned = tiles ? scaling : scaling_for(*schedule, Scope::kColumn);
      if (!encodes_once) codes_to_turn(i, b, y, z) = code(turned);
      define_transposed(turned, codes_to_turn);
    }
    finish(*schedule, stages_);
  }

 private:
  using enum ScaleRule::Part;

  struct Outputs {
    OutputTensor* codes = nullptr;
    OutputTensor* scales = nullptr;
    OutputTensor* exponents = nullptr;
  };

  Outputs add_outputs(const std::string& suffix) {
    return {add_output_tensor("codes" + suffix, storage_type(output)),
            add_output_tensor("scales" + suffix, Halide::Float(32)),
            add_output_tensor("exponents" + suffix, Halide::UInt(8))};
  }

  // The factor and the stored scale of each block.
  Scoped scaling_for(Schedule& schedule, Scope scope) {
    const Expr largest = schedule.largest_magnitude(bits_, scope)(i, b, y, z);
    const Expr amax = codecs().decode(input, reinterpret(storage_type(input), largest));
    std::vector<Expr> parts = rule_.scaling(amax);
    // Padding has the scale 1.
    parts[kStoredScale] = select(covers(values, scope), parts[kStoredScale], 1.F);
    Func scaling("scaling");
    scaling(i, b, y, z) = Halide::Tuple(parts);
    stages_.shared.push_back({scope, scaling});
    return {scope, scaling};
  }

  // The scaling of the block that holds column `i` of `row`, which is in `tile`.
  static Halide::Tuple at(const Scoped& scaling, const Expr& row, const Expr& tile) {
    const Expr column = scaling.scope == Scope::kColumn ? Expr(i) : Expr(0);
    return {scaling.func(column, b, scaling.scope == Scope::kRow ? row : tile, z)};
  }

  Expr code(const Scoped& scaling) const {
    const Halide::Tuple block = at(scaling, y, y / kTileSide);
    const Expr scaled = rule_.apply(codecs().decode(input, bits_(i, b, y, z)), block);
    return codecs().encode(output, scaled, is_nan(block[kFactor]));
  }

  // Whether `extent` reaches the row, column or tile at (i, b, y).
  Expr covers(const Extent& extent, Scope scope) const {
    const Expr row = scope == Scope::kRow ? Expr(y) : y * kTileSide;
    return row < extent.rows &&
           (scope == Scope::kColumn ? i < columns_of(extent, b) : b < extent.blocks);
  }

  void define_direct(const Scoped& scaling, const Expr& codes) {
    const Expr wanted = transposed ? inside() && !transposed_only : inside();
    (*direct_.codes)(i, b, y, z) = store_if(wanted, codes);
    set_layout(*direct_.codes, kDenseColumns);
    stages_.elements = {*direct_.codes};

    define_scales(direct_, scales_extent, scaling, Scope::kRow, 1);
  }

  void define_transposed(const Scoped& scaling, const Func& codes) {
    const Expr wanted = y < select(i < columns_of(values, b), values.rows, 0);
    (*transposed_.codes)(i, b, y, z) = store_if(wanted, codes(i, b, y, z));
    set_layout(*transposed_.codes, kDenseRows);
    stages_.transposed = {{*transposed_.codes, codes}};

    define_scales(transposed_, scales_t_extent, scaling, Scope::kColumn, 2);
  }

  // Packed scales have an entry for each `line`, a row or a column, even if a whole tile shares
  // one.
  void define_scales(const Outputs& outputs, const Extent& extent, const Scoped& scaling,
                     Scope line, int packed_dim) {
    OutputTensor& scales = *outputs.scales;
    scales(i, b, y, z) =
        store_if(!packed && covers(extent, scaling.scope), at(scaling, y, y)[kStoredScale]);
    set_layout(scales, kAnyStrides);
    stages_.statistics.push_back({scaling.scope, scales});

    Expr scale = at(scaling, y, line == Scope::kRow ? y / kTileSide : y)[kStoredScale];
    if (tiles) scale = select(covers(values, line), scale, 1.F);
    OutputTensor& exponents = *outputs.exponents;
    exponents(i, b, y, z) = store_if_at(packed && covers(extent, line),
                                        packed_offset(scales, packed_dim), encode_ue8m0(scale));
    set_layout(exponents, kAnyStrides);
    stages_.statistics.push_back({line, exponents});
  }

  Outputs direct_;
  Outputs transposed_;
  ScaleRule rule_;
  Func bits_;
  Stages stages_;
};

}  // namespace
}  // namespace hq::gen

HALIDE_REGISTER_GENERATOR(hq::gen::Quantize, quantize)
