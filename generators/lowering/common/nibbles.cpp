// A vector of 4-bit codes is half as many bytes. After this pass the back ends see only those.
#include "lowering/common/ir.h"
#include "lowering/common/markers.h"
#include "lowering/common/passes.h"

namespace hq::gen {
namespace {

Expr byte_index(const Expr& nibbles) {
  const Expr base = dense_base(nibbles);
  const int lanes = nibbles.type().lanes();
  if (!base.defined() || lanes < 4 || lanes % 2 != 0) {
    refuse("nibbles must be taken as a dense vector of whole bytes", nibbles);
  }
  return ir::Ramp::make(ir::simplify(base / 2), ir::make_one(base.type()), lanes / 2);
}

Expr byte_mask(const Expr& inside) {
  return ir::substitute_in_all_lets(ir::extract_even_lanes(inside));
}

Expr load_as_bytes(const Expr& expr) {
  const std::optional<MaskedLoad> input = as_masked_load(expr, kLoadNibbleIf);
  if (!input) return {};
  const ir::Load& like = *input->load;
  const Expr index = byte_index(input->index);
  const int lanes = index.type().lanes();
  const Expr bytes = ir::Load::make(like.type.with_lanes(lanes), like.name, index, like.image,
                                    like.param, ir::const_true(lanes), {});
  return marker(input->type, kUnpackNibbles,
                {load_if(byte_mask(input->inside), bytes, bytes.type())});
}

class Halving : public ir::IRMutator {
  using IRMutator::visit;

  ir::Stmt visit(const ir::Store* store) override {
    const Expr value = replace(store->value, load_as_bytes);
    const ir::Call* call = as_marker(value, kStoreNibbleIf);
    if (call == nullptr) return with_value(*store, value);
    const Expr index = byte_index(store->index);
    const int lanes = index.type().lanes();
    const Expr bytes = marker(Halide::UInt(8, lanes), kPackNibbles, {call->args[1]});
    return ir::Store::make(store->name, store_if(byte_mask(call->args[0]), bytes), index,
                           store->param, ir::const_true(lanes), {});
  }
};

}  // namespace

ir::Stmt access_nibbles_as_bytes(const ir::Stmt& stmt) { return Halving().mutate(stmt); }

}  // namespace hq::gen
