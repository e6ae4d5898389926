// Two neighbouring 16-bit lanes are one of 32 bits, so nibbles meet and part by a shift.
#include "lowering/common/ir.h"
#include "lowering/common/markers.h"
#include "lowering/common/passes.h"

namespace hq::gen {
namespace {

Expr with_shifts(const Expr& expr) {
  using Halide::cast;
  const int lanes = expr.type().lanes();
  if (const ir::Call* pack = as_marker(expr, kPackNibbles)) {
    const Expr codes = cast(Halide::UInt(16, 2 * lanes), pack->args[0]);
    const Expr pairs = reinterpret(Halide::UInt(32, lanes), codes);
    return cast(expr.type(), pairs | pairs >> 12);
  }
  if (const ir::Call* unpack = as_marker(expr, kUnpackNibbles)) {
    const Expr bytes = cast(Halide::UInt(32, lanes / 2), unpack->args[0]);
    return reinterpret(expr.type(), (bytes | bytes << 12) & 0x000F000F);
  }
  return {};
}

}  // namespace

ir::Stmt pack_nibbles_in_lanes(const ir::Stmt& stmt) {
  return replace_in_stores(stmt, with_shifts);
}

}  // namespace hq::gen
