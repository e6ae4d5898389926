#include "lowering/x86/halves.h"

#include <vector>

#include "lowering/common/ir.h"

namespace hq::gen {
namespace {

using Halide::Type;

// One masked byte shuffle. If LLVM could see the mask, it would pick something else, such as
// vpermt2w, which is three times the work for Intel's cores.
Expr shuffle_into(const Expr& kept, const Expr& moved, bool high) {
  const int half_bytes = kept.type().bytes() / 2;
  const Type bytes = Halide::UInt(8, 2 * half_bytes * kept.type().lanes());
  std::vector<int> twice(bytes.lanes());
  for (int n = 0; n < bytes.lanes(); n++) twice[n] = high ? n | half_bytes : n & ~half_bytes;
  const uint32_t low_halves = half_bytes == 1 ? 0x00FF00FF : 0x0000FFFF;
  const Expr keeps = ir::Call::make(
      Halide::Float(32), "llvm.arithmetic.fence.f32",
      {Halide::reinterpret<float>(Expr(high ? ~low_halves : low_halves))}, ir::Call::PureExtern);
  return select(reinterpret(bytes, ir::Broadcast::make(keeps, bytes.lanes() / 4)) == 0,
                ir::Shuffle::make({reinterpret(bytes, moved)}, twice), reinterpret(bytes, kept));
}

}  // namespace

Halves Halves::of(const Expr& narrowed) {
  const auto* shift = ir::Call::as_intrinsic(narrowed, {ir::Call::shift_right});
  const bool high = shift != nullptr && ir::is_const(shift->args[1], narrowed.type().bits() / 2);
  return {high ? shift->args[0] : narrowed, high};
}

Expr interleave_halves(const Expr& even, const Expr& odd, bool high, bool has_masks) {
  const int half_bits = even.type().bits() / 2;
  const Type result = Halide::UInt(half_bits, 2 * even.type().lanes());
  if (has_masks)
    return reinterpret(result, shuffle_into(high ? odd : even, high ? even : odd, high));
  const auto in_low_half = [&](const Expr& vector) {
    const Expr bits = Halide::cast(vector.type().with_code(Type::UInt), vector);
    return high ? bits >> half_bits : bits;
  };
  return reinterpret(
      result, (in_low_half(even) & ((1 << half_bits) - 1)) | (in_low_half(odd) << half_bits));
}

}  // namespace hq::gen
