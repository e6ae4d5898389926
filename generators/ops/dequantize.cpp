// Codes times their block's scale. A product of finite factors saturates.
#include "numerics/scale_rule.h"
#include "pipeline/kernel.h"

namespace hq::gen {
namespace {

class Dequantize : public Kernel<Dequantize> {
 public:
  Input<bool> tiles{"tiles"};  // Blocks of 128 rows rather than one.
  InputTensor codes{"codes", kDims};
  AnyTensor scales{"scales"};  // f32, or int32 words of ue8m0 bytes.
  OutputTensor result{"result", kDims};

  void configure() {
    codes.set_type(storage_type(input));
    result.set_type(storage_type(output));
  }

  void generate() {
    set_layout(scales.bits, kAnyStrides);
    const Expr packed = scales.is(DType::kInt32);
    const Expr element = scales.bits(0, b, select(tiles, y / kTileSide, y), z);
    const Expr plain = load_if(block_exists() && !packed, element, Halide::UInt(32));
    const Expr byte = load_if_at(block_exists() && packed, packed_offset(scales.bits, 1), element,
                                 Halide::UInt(8));
    const Expr given = select(packed, decode_ue8m0(byte), plain_nan(from_bits(plain)));
    const Expr is_finite = magnitude(to_bits(given)) < static_cast<int>(kInfinityBits);
    const Expr bound = select(is_finite, u32(largest_bits()), u32(kInfinityBits));
    Func parameters("parameters");
    parameters(i, b, y, z) = {given, from_bits(bound)};

    const Halide::Tuple block(parameters(0, b, y, z));
    const Expr code = codecs().decode(input, padded(codes)(i, b, y, z));
    const Expr value = saturate(code * block[kScale], code, block[kBound]);
    Stages stages;
    stages.streamed = {codes};
    stages.parameters = {parameters};
    stages.elements = {define_elements(result, codecs().encode_result(output, value))};
    finish(*make_schedule(Pattern::kMap, space()), stages);
  }

 private:
  enum Part { kScale, kBound };

  // The output's largest value, as a float32.
  uint32_t largest_bits() const {
    if (output == DType::kF16) return 0x477FE000;
    return output == DType::kBf16 ? 0x7F7F0000 : 0x7F7FFFFF;
  }

  // Every finite code is below the bound, so only an infinite one lifts it.
  Expr saturate(const Expr& product, const Expr& code, Expr bound) const {
    if (input == DType::kE5m2 || input == DType::kHif8) {
      const Expr absolute = from_bits(magnitude(to_bits(code)));
      bound = select(bound < absolute, absolute, bound);
    }
    return codecs().clamp(product, from_bits(to_bits(bound) | u32(0x80000000)), bound);
  }
};

}  // namespace
}  // namespace hq::gen

HALIDE_REGISTER_GENERATOR(hq::gen::Dequantize, dequantize)
