// Grids that are taller than CUDA allows.
#include "lowering/common/ir.h"
#include "lowering/common/passes.h"

namespace hq::gen {
namespace {

using Halide::cast;
using ir::Stmt;

Stmt with_extent(const ir::For& loop, const Expr& extent, const Stmt& body) {
  return ir::For::make(loop.name, 0, extent, loop.for_type, loop.partition_policy, loop.device_api,
                       body);
}

}  // namespace

Stmt fold_tall_grid(const Stmt& kernel) {
  const ir::For& batch = *kernel.as<ir::For>();
  Lets lets;
  const Stmt inner = inside_lets(batch.body, lets);
  if (inner.as<ir::For>() == nullptr ||
      !inner.as<ir::For>()->name.ends_with(ir::gpu_block_name(1))) {
    refuse("a grid needs three dimensions", batch.extent);
  }
  const ir::For& rows = *inner.as<ir::For>();
  const Expr layer_bits = cast<uint32_t>(variable("layer_bits"));
  const Expr layer_rows = variable("layer_rows");
  const Expr layer = variable(batch.name) & ((1 << layer_bits) - 1);

  Stmt body = ir::substitute({{rows.name, layer * layer_rows + variable(rows.name)},
                              {batch.name, variable(batch.name) >> layer_bits}},
                             with_lets(lets, rows.body));
  body = with_extent(batch, batch.extent << layer_bits, with_extent(rows, layer_rows, body));
  return with_lets({{"layer_bits", 32 - count_leading_zeros((rows.extent - 1) / 65535)},
                    {"layer_rows", ((rows.extent - 1) >> layer_bits) + 1}},
                   body);
}

}  // namespace hq::gen
