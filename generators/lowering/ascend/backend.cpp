#include "lowering/ascend/backend.h"

#include "lowering/ascend/cost.h"
#include "lowering/ascend/passes.h"

namespace hq::gen::ascend {

Program finish(Program program, const Chip& chip) {
  legalise(program, chip);
  forward_copies(program);
  hoist_invariants(program, chip);
  place(program);
  insert_flags(program, chip);
  verify(program, chip);
  return program;
}

std::string emit_source(const Halide::Internal::LoweredFunc& function, const std::string& chip) {
  const Chip& target = chip_named(chip);
  return print(finish(lower_to_tiles(function), target), target);
}

std::string report_cost(const Halide::Internal::LoweredFunc& function, const std::string& chip,
                        int block_width) {
  return estimate_cost(finish(lower_to_tiles(function), chip_named(chip)), block_width).as_json();
}

}  // namespace hq::gen::ascend
