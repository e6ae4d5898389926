// Codes times their block's scale.
#include "kernel.h"
#include "numerics/scale_rule.h"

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
    Func scale("scale");
    scale(i, b, y, z) = select(packed, decode_ue8m0(byte), plain_nan(from_bits(plain)));

    const Expr value = codecs().decode(input, padded(codes)(i, b, y, z)) * scale(0, b, y, z);
    Stages stages;
    stages.streamed = {codes};
    stages.parameters = {scale};
    stages.elements = {define_elements(result, codecs().encode_result(output, value))};
    finish(*make_schedule(Pattern::kMap, space()), stages);
  }
};

}  // namespace
}  // namespace hq::gen

HALIDE_REGISTER_GENERATOR(hq::gen::Dequantize, dequantize)
