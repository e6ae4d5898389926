#include "lowering/ascend/backend.h"

#include "lowering/ascend/passes.h"

namespace hq::gen::ascend {

std::string emit_source(const Halide::Internal::LoweredFunc& function, const std::string& chip) {
  const Chip& target = chip_named(chip);
  Program program = lower_to_tiles(function);
  legalise(program, target);
  place(program);
  insert_flags(program, target);
  verify(program, target);
  return print(program, target);
}

}  // namespace hq::gen::ascend
