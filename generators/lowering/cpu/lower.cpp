// The order of the passes for a CPU.
#include "lowering/common/ir.h"
#include "lowering/common/passes.h"

namespace hq::gen {
namespace {

using ir::Stmt;

Stmt lower_for_x86(Stmt stmt, const Halide::Target& target, const CpuLowering& choices,
                   PassCheck check) {
  const Stmt paired = in_lane_pairs(stmt, target, choices.shuffles_are_cheap);
  stmt = choices.pairs_lanes ? check.changed("pairing lanes", stmt, paired) : paired;
  if (choices.pairs_bytes) stmt = check.changed("pairing bytes", stmt, in_byte_pairs(stmt, target));
  if (choices.adds_eights) {
    stmt = check.changed("adding eights", stmt, add_eights_in_register_halves(stmt));
  }
  return tune_for_x86(keep_comparisons_ordered(stmt), target);
}

}  // namespace

Stmt lower_for_cpu(const Stmt& stmt, const Halide::Target& target, const CpuLowering& choices,
                   const Expr& streams, PassCheck check) {
  Stmt result = access_nibbles_as_bytes(isolate_stores(stmt));
  for (const Prefetch& wanted : choices.prefetches) {
    if (ir::is_const_zero(wanted.distance)) continue;
    result = check.changed("prefetching " + wanted.buffer, result, add_prefetch(result, wanted));
  }
  result = lower_masks(rewrite_tile_loops(result, choices.tile_loops), target);
  if (target.arch == Halide::Target::X86) result = lower_for_x86(result, target, choices, check);
  result = pack_nibbles_in_lanes(result);
  if (choices.transposes_bytes) {
    result = check.changed("transposing bytes", result, transpose_bytes_by_zipping(result));
  }
  if (!choices.divides_early.empty()) {
    result = check.changed("dividing early", result, divide_early(result, choices.divides_early));
  }
  if (has_streaming_stores(target) && !choices.streamed_outputs.empty()) {
    result = check.changed("streaming", result,
                           add_streaming_stores(result, choices.streamed_outputs, streams));
  }
  // In this order, since the hoisting walks a shared subexpression once for each use.
  return ir::hoist_loop_invariant_if_statements(ir::common_subexpression_elimination(result));
}

}  // namespace hq::gen
