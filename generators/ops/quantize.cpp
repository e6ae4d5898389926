// Dynamic quantization: a scale for each block from its largest magnitude, then the codes.
// With `transposed`, the same read of x also gives the result for its transpose.
#include "kernel.h"
#include "numerics/scale_rule.h"

namespace hq::gen {
namespace {

class Quantize : public Kernel<Quantize> {
 public:
  DTypeParam input{"input"};
  DTypeParam output{"output"};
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
  InputTensor x{"x"};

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
        make_schedule(tiles || transposed ? Pattern::kTile : Pattern::kRow, covered);
    // Only Paddle's operator has a transposed result, and it never divides.
    rule_ = {transposed ? Expr(Halide::Internal::const_false()) : Expr(divides), power_of_two,
             amax_floor, scale_max};
    bits_ = schedule->stage(padded(x));
    stages_.streamed = {x};

    const Scoped scaling = scaling_for(*schedule, tiles ? Scope::kTile : Scope::kRow);
    define_direct(scaling);
    if (transposed) define_transposed(tiles ? scaling : scaling_for(*schedule, Scope::kColumn));
    finish(*schedule, stages_);
  }

 private:
  struct Outputs {
    OutputTensor* codes = nullptr;
    OutputTensor* scales = nullptr;
    OutputTensor* exponents = nullptr;
  };

  Outputs add_outputs(const std::string& suffix) {
    const auto add = [&](const std::string& name, Halide::Type type) {
      return add_output<Halide::Buffer<void, 4>>(name + suffix, type);
    };
    return {add("codes", storage_type(output)), add("scales", Halide::Float(32)),
            add("exponents", Halide::UInt(8))};
  }

  // The factor and the stored scale of each block.
  Scoped scaling_for(Schedule& schedule, Scope scope) {
    Func magnitudes("magnitudes");
    magnitudes(i, b, y, z) = magnitude(bits_(i, b, y, z));
    const Expr largest = schedule.maximum(magnitudes, scope)(i, b, y, z);
    const Expr amax = codecs().decode(input, reinterpret(storage_type(input), largest));
    const Expr factor = rule_.factor(amax);
    Func scaling("scaling");
    scaling(i, b, y, z) = {factor, rule_.stored_scale(factor)};
    stages_.shared.push_back({scope, scaling});
    return {scope, scaling};
  }

  // The scaling of the block that holds column `i` of `row`, which is in `tile`.
  static Halide::Tuple at(const Scoped& scaling, const Expr& row, const Expr& tile) {
    const Expr column = scaling.scope == Scope::kColumn ? Expr(i) : Expr(0);
    return Halide::Tuple(scaling.func(column, b, scaling.scope == Scope::kRow ? row : tile, z));
  }

  Expr code(const Scoped& scaling) const {
    const Expr factor = at(scaling, y, y / kTileSide)[0];
    const Expr scaled = rule_.apply(codecs().decode(input, bits_(i, b, y, z)), factor);
    return codecs().encode(output, scaled, is_nan(factor));
  }

  // A scale of padding is 1.
  Expr scale_or_one(const Scoped& scaling, const Expr& row, const Expr& tile) const {
    return select(i < columns_of(values, b) || (i == 0 && b < values.blocks),
                  select(row < values.rows, at(scaling, row, tile)[1], 1.F), 1.F);
  }

  Expr covers(const Extent& extent, const Expr& row) const {
    return row < extent.rows && (i < columns_of(extent, b) || (i == 0 && b < extent.blocks));
  }

  void define_direct(const Scoped& scaling) {
    const Expr wanted = transposed ? inside() && !transposed_only : inside();
    (*direct_.codes)(i, b, y, z) = store_if(wanted, code(scaling));
    set_layout(*direct_.codes, kDenseColumns);
    stages_.elements = {*direct_.codes};

    const Expr row = tiles ? y * kTileSide : Expr(y);
    (*direct_.scales)(i, b, y, z) =
        store_if(!packed && covers(scales_extent, row), scale_or_one(scaling, row, y));
    // With tiles, each row repeats its tile's byte.
    (*direct_.exponents)(i, b, y, z) =
        store_if_at(packed && covers(scales_extent, y), packed_offset(*direct_.scales, 1),
                    encode_ue8m0(scale_or_one(scaling, y, y / kTileSide)));
    add_statistics(direct_, scaling.scope, Scope::kRow);
  }

  void define_transposed(const Scoped& scaling) {
    const Expr wanted = y < select(i < columns_of(values, b), values.rows, 0);
    Func codes("codes_to_turn");
    codes(i, b, y, z) = code(scaling);
    (*transposed_.codes)(i, b, y, z) = store_if(wanted, codes(i, b, y, z));
    set_layout(*transposed_.codes, kDenseRows);
    stages_.transposed = {{*transposed_.codes, codes}};

    const Expr row = y * kTileSide;
    const Expr scale = scale_or_one(scaling, row, y);
    (*transposed_.scales)(i, b, y, z) = store_if(!packed && covers(scales_t_extent, row), scale);
    (*transposed_.exponents)(i, b, y, z) =
        store_if_at(packed && covers(scales_t_extent, row),
                    packed_offset(*transposed_.scales, 2), encode_ue8m0(scale));
    add_statistics(transposed_, scaling.scope, Scope::kColumn);
  }

  void add_statistics(const Outputs& outputs, Scope of_scales, Scope of_exponents) {
    set_layout(*outputs.scales, kAnyStrides);
    set_layout(*outputs.exponents, kAnyStrides);
    stages_.statistics.push_back({of_scales, *outputs.scales});
    stages_.statistics.push_back({of_exponents, *outputs.exponents});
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
