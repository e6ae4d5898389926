// Codes times their block's scale.
#include "kernel.h"
#include "numerics/scale_rule.h"

namespace hq::gen {
namespace {

class Dequantize : public Kernel<Dequantize> {
 public:
  DTypeParam input{"input"};
  DTypeParam output{"output"};

  Input<bool> tiles{"tiles"};  // Blocks of 128 rows rather than one.
  // `scales` and `exponents` are the same tensor, as floats and as ue8m0 bytes. This says which.
  Input<bool> packed{"packed"};
  InputTensor codes{"codes"};
  InputTensor scales{"scales"};
  InputTensor exponents{"exponents"};
  OutputTensor result{"result"};

  void configure() {
    codes.set_type(storage_type(input));
    scales.set_type(Halide::Float(32));
    exponents.set_type(Halide::UInt(8));
    result.set_type(storage_type(output));
  }

  void generate() {
    set_layout(scales, kAnyStrides);
    set_layout(exponents, kAnyStrides);
    const Expr exists = b < values.blocks && y < values.rows;
    const Expr scale_row = select(tiles, y / kTileSide, y);
    const Expr plain = load_if(exists && !packed, scales(0, b, scale_row, z));
    const Expr byte =
        load_if_at(exists && packed, packed_offset(exponents, 1), exponents(0, b, y, z));
    Func scale("scale");
    scale(i, b, y, z) = uniform_select(packed, decode_ue8m0(byte), plain);

    const Expr value = codecs().decode(input, padded(codes)(i, b, y, z)) * scale(0, b, y, z);
    Stages stages;
    stages.streamed = {codes};
    stages.shared = {{Scope::kRow, scale}};
    stages.elements = {define_elements(result, codecs().encode(output, value))};
    finish(*make_schedule(Pattern::kMap, space()), stages);
  }
};

}  // namespace
}  // namespace hq::gen

HALIDE_REGISTER_GENERATOR(hq::gen::Dequantize, dequantize)
