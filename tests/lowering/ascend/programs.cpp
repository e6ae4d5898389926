#include "tests/lowering/ascend/programs.h"

namespace ascend_test {

using namespace hq::gen::ascend;

Program real_kernel(const std::string& generator, const Halide::GeneratorParamsMap& parameters) {
  const Halide::GeneratorContext context(lowering_target());
  const auto instance = Halide::Internal::GeneratorRegistry::create(generator, context);
  instance->set_generatorparam_values(parameters);
  return lower_to_tiles(instance->build_module(generator).functions().back());
}

Program finished(Program program, const Chip& chip) {
  legalise(program, chip);
  place(program);
  insert_flags(program, chip);
  return program;
}

}  // namespace ascend_test
