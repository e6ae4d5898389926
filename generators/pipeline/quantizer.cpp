#include "pipeline/quantizer.h"

namespace hq::gen {
namespace {

using Jump = ScaleAddress::Jump;

// The scaling for `column` of `row`, which is in `tile`.
Halide::Tuple at(const Scoped& scaling, const Expr& column, const Expr& row, const Expr& tile) {
  return {scaling.func(scaling.scope == Scope::kColumn ? Expr(i) : column, b,
                       scaling.scope == Scope::kRow ? row : tile, z)};
}

}  // namespace

void QuantizedOutputs::declare(Kernel& kernel, PackedScales* packed_scales) {
  const Format& format = kernel.output.format();
  codes = kernel.add_output_tensor("codes" + suffix, storage_type(format.codes));
  scales = kernel.add_output_tensor("scales" + suffix,
                                    storage_type(format.scales_for(kernel.input.dtype())));
  packed = packed_scales;
  if (packed != nullptr)
    packed->bytes = kernel.add_output_tensor("packed" + suffix, storage_type(HQ_E8M0));
}

Space QuantizedOutputs::covering(Space space) const {
  const auto include = [&](const Extent& other) {
    space.blocks = max(space.blocks, other.blocks);
    space.rows = max(space.rows, other.rows);
  };
  include(extent);
  if (packed != nullptr) include(packed->extent);
  return space;
}

Quantizer::Quantizer(const Kernel& kernel, ScaleOptions& options, Schedule& schedule,
                     Stages& stages, Division division)
    : kernel_(kernel),
      format_(kernel.output.format()),
      schedule_(schedule),
      stages_(stages),
      scaler_(make_scaler(kernel, format_, options, division)) {
  stages.divides = format_.scaling == Scaling::kQuotient;
}

Scoped Quantizer::scale(const Func& values, Scope scope, const Expr& outer_maximum) {
  const Expr largest = schedule_.largest_magnitude(values, scope)(i, b, y, z);
  Expr amax = kernel_.codecs().decode(kernel_.input.dtype(), reinterpret(values.type(), largest));
  if (outer_maximum.defined()) amax = from_bits(max(to_bits(amax), outer_maximum));
  Func scaling("scaling");
  scaling(i, b, y, z) = Halide::Tuple(scaler_->scaling(amax));
  return stages_.shared.emplace_back(Scoped{scope, scaling});
}

Expr Quantizer::encode(const Func& values, const Scoped& scaling) const {
  const int columns = schedule_.columns_per_maximum();
  const Halide::Tuple block = at(scaling, columns > 0 ? i / columns : 0, y, y / kTileSide);
  const Expr value = kernel_.codecs().decode(kernel_.input.dtype(), values(i, b, y, z));
  const Expr scaled = scaler_->apply(value, block);
  // Only a NaN factor makes a NaN. One test of it serves a whole block, but a CPU's vector is as
  // long as a segment, or longer.
  if (columns > 0 && kernel_.on_cpu()) return kernel_.codecs().encode_result(format_.codes, scaled);
  return kernel_.codecs().encode(format_.codes, scaled, is_nan(block[Scaler::kFactor]));
}

void Quantizer::store(const QuantizedOutputs& outputs, const Expr& codes, const Scoped& scaling,
                      const Expr& wanted) {
  stages_.elements.push_back(kernel_.define_elements(*outputs.codes, codes, wanted));
  if (segment_width(format_) > 0) {
    store_segment_scales(outputs, scaling);
  } else {
    store_scales(outputs, scaling, Scope::kRow);
  }
}

void Quantizer::store_transposed(const QuantizedOutputs& outputs, const Func& codes,
                                 const Scoped& scaling) {
  const Extent& values = kernel_.values;
  const Expr wanted = y < select(i < kernel_.columns_of(values, b), values.rows, 0);
  (*outputs.codes)(i, b, y, z) = store_if(wanted, codes(i, b, y, z));
  set_layout(*outputs.codes, kDenseRows);
  stages_.transposed.push_back({*outputs.codes, codes});
  store_scales(outputs, scaling, Scope::kColumn);
}

// Whether `extent` reaches the row, column or tile at (i, b, y). Where a schedule repeats a block's
// scale along `i`, only the first repeat counts.
Expr Quantizer::covers(const Extent& extent, Scope scope) const {
  const Expr row = scope == Scope::kRow ? Expr(y) : y * kTileSide;
  return row < kernel_.rows_of(extent) &&
         (scope == Scope::kColumn ? i < kernel_.columns_of(extent, b) : b < extent.blocks && i < 1);
}

// A `line` is a row of the result, and so a column of the values if it is transposed. Padding has
// the scale 1, and only f32 scales have any.
void Quantizer::store_scales(const QuantizedOutputs& outputs, const Scoped& scaling, Scope line) {
  const Expr column = schedule_.columns_per_maximum() > 0 ? Expr(i) : 0;
  const auto scale_of = [&](Scope scope, const Expr& tile) {
    return select(covers(kernel_.values, scope), at(scaling, column, y, tile)[Scaler::kScale],
                  to_bits(1.F));
  };
  OutputTensor& scales = *outputs.scales;
  scales(i, b, y, z) = store_if(covers(outputs.extent, scaling.scope),
                                cast(scales.type(), scale_of(scaling.scope, y)));
  set_layout(scales, kAnyStrides);
  stages_.statistics.push_back({scaling.scope, scales});
  if (outputs.packed == nullptr) return;

  OutputTensor& packed = *outputs.packed->bytes;
  const bool by_row = line == Scope::kRow;
  const Expr exponent =
      kernel_.codecs().encode(HQ_E8M0, from_bits(scale_of(line, by_row ? y / kTileSide : y)));
  const Expr offset = outputs.packed->address.offset(
      by_row ? Expr(0) : i, {by_row ? Jump::kEvery4Blocks : Jump::kEvery4Rows});
  packed(i, b, y, z) = store_if_at(covers(outputs.packed->extent, line), offset, exponent);
  set_layout(packed, kAnyStrides);
  stages_.statistics.push_back({line, packed});
}

// Where a schedule repeats a segment's maximum, the first repeat is stored. Padding is the byte 0,
// which is also the scale of the zeros around the values.
void Quantizer::store_segment_scales(const QuantizedOutputs& outputs, const Scoped& scaling) {
  const int columns = schedule_.columns_per_maximum();
  const int repeats = segment_width(format_) / columns;
  const Expr wanted = i % repeats == 0 && y < kernel_.rows_of(outputs.extent) &&
                      i * columns < kernel_.columns_of(outputs.extent, b);
  Expr scale = at(scaling, i, y, y)[Scaler::kScale];
  if (!stages_.per_row.empty()) {
    // A row's factor that is not finite makes NaN of those zeros.
    const Extent& values = kernel_.values;
    scale = scale & select(y < values.rows && i * columns < kernel_.columns_of(values, b),
                           u32(0xFF), u32(0));
  }
  OutputTensor& scales = *outputs.scales;
  scales(i, b, y, z) =
      store_if_at(wanted, outputs.address.offset(i / repeats, kSwizzleJumps), cast<uint8_t>(scale));
  set_layout(scales, kAnyStrides);
  stages_.statistics.push_back({Scope::kRow, scales});
}

}  // namespace hq::gen
