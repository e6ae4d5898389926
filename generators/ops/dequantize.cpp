// Codes times their block's scale. A product of finite factors saturates.
//
//   y = decode(code) * scale, or under a global scale decode(code) * (scale / global_scale)
#include "pipeline/quantizer.h"

namespace hq::gen {
namespace {

class Dequantize : public KernelGenerator<Dequantize> {
 public:
  InputTensor codes{"codes", kDims};
  AnyTensor scales{"scales"};
  ScaleAddress address{"scales"};
  AnyTensor global_scale{"global_scale"};
  OutputTensor result{"result", kDims};

  void configure() {
    codes.set_type(storage_type(input.dtype()));
    result.set_type(storage_type(output.dtype()));
  }

  void generate() {
    const int segment_width = Quantizer::segment_width(input.format());
    Stages stages;
    stages.streamed = {codes};
    const Halide::Tuple block =
        segment_width > 0 ? by_segment(segment_width, stages) : by_block(stages);
    const Expr code = codecs().decode(input.dtype(), padded(codes)(i, b, y, z));
    const Expr value = saturate(code * block[kScale], code, block[kBound]);
    stages.elements = {define_elements(result, codecs().encode_result(output.dtype(), value))};
    finish(*make_schedule(Pattern::kMap, space(), {.segment_width = segment_width}), stages);
  }

 private:
  enum Part { kScale, kBound };

  float largest() const { return info(output.dtype()).largest; }

  // f32 scales may instead be their packed exponents.
  Halide::Tuple by_block(Stages& stages) {
    using enum ScaleAddress::Jump;
    const Expr given =
        input.format().scales == kDTypeOfValues
            ? number(scales, {HQ_F32, HQ_F16, HQ_BF16}, block_exists(), address.offset(0, {}))
            : number(scales, {HQ_F32, HQ_E8M0}, block_exists(),
                     address.offset(0, {kEvery4Blocks, kEvery128Rows}));
    Func parameters("parameters");
    parameters(i, b, y, z) = {
        plain_nan(given),
        from_bits(select(is_finite_float(given), to_bits(largest()), u32(kInfinityBits)))};
    stages.parameters = {parameters};
    return {parameters(0, b, y, z)};
  }

  // These scales are never infinite.
  Halide::Tuple by_segment(int segment_width, Stages& stages) {
    const Format& format = input.format();
    set_layout(scales.bits, kAnyStrides);
    Func bytes("bytes");
    bytes(i, b, y, z) =
        load_if_at(y < values.rows && i * segment_width < columns_of(values, b),
                   address.offset(i, kSwizzleJumps), scales.bits(0, 0, 0, 0), Halide::UInt(8));
    Expr scale = codecs().decode(format.scales, bytes(i, b, y, z));
    if (format.has_global_scale()) {
      const Expr divisor = only_f32(global_scale);
      const float limit = info(HQ_F32).largest;
      scale =
          plain_nan(codecs().clamp(scale / if_valid_global_scale(divisor, divisor), -limit, limit));
    }
    Func parameters("parameters");
    parameters(i, b, y, z) = scale;
    stages.gathered = bytes;
    stages.parameters = {parameters};
    return {parameters(i / segment_width, b, y, z), largest()};
  }

  // Every finite code is below the bound, so only an infinite one lifts it.
  Expr saturate(const Expr& product, const Expr& code, Expr bound) const {
    if (input.dtype() == HQ_E5M2 || input.dtype() == HQ_HIF8) {
      const Expr absolute = from_bits(magnitude(to_bits(code)));
      bound = select(bound < absolute, absolute, bound);
    }
    return codecs().clamp(product, from_bits(to_bits(bound) | u32(0x80000000)), bound);
  }
};

}  // namespace
}  // namespace hq::gen

HALIDE_REGISTER_GENERATOR(hq::gen::Dequantize, dequantize)
