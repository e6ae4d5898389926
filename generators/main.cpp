// Compiles one kernel:  GENERATOR SYMBOL OUTPUT_STEM HALIDE_TARGET [PARAMETER=VALUE]...
//
// It writes OUTPUT_STEM.o, and for CUDA OUTPUT_STEM.ptx. With HALQUANT_EMIT_LISTINGS in the
// environment it also writes the lowered statement and the assembly, for reading. A program with a
// source back end writes OUTPUT_STEM.cpp instead, for the parameter `chip`. With `list_knobs=true`
// it only prints the knobs of the kernel's schedule.
#include <Halide.h>

#include <algorithm>
#include <cstdlib>
#include <exception>
#include <fstream>
#include <iostream>
#include <string>
#include <vector>

#include "lowering/common/passes.h"
#include "lowering/common/source_backend.h"

namespace {

using Halide::OutputFileType;

void generate(const std::vector<std::string>& args) {
  if (args.size() < 4) throw std::runtime_error("expected a generator, symbol, stem and target");
  const std::string& stem = args[2];
  // The runtime checks the arguments, and provides the little that a kernel calls.
  const Halide::Target target(args[3] +
                              "-strict_float-large_buffers-user_context"
                              "-no_runtime-no_asserts-no_bounds_query");
  const auto generator =
      Halide::Internal::GeneratorRegistry::create(args[0], Halide::GeneratorContext(target));
  if (!generator) throw std::runtime_error("no generator is named " + args[0]);
  int sm = 0;
  std::string chip;
  for (size_t n = 4; n < args.size(); n++) {
    const size_t equals = args[n].find('=');
    const std::string name = args[n].substr(0, equals);
    const std::string value = args[n].substr(equals + 1);
    if (name == "chip") {
      chip = value;
      continue;
    }
    generator->set_generatorparam_value(name, value);
    if (name == "sm") sm = std::stoi(value);
  }

  if (std::ranges::count(args, "list_knobs=true") > 0) {
    generator->build_pipeline();
    return;
  }

  std::map<OutputFileType, std::string> files{{OutputFileType::object, stem + ".o"}};
  if (std::getenv("HALQUANT_EMIT_LISTINGS") != nullptr) {
    files[OutputFileType::conceptual_stmt] = stem + ".stmt";
    files[OutputFileType::assembly] = stem + ".s";
  }
  Halide::Module module = generator->build_module(args[1]);
  // The runtime passes all scalars before all buffers, wherever a generator declares them.
  for (Halide::Internal::LoweredFunc& function : module.functions()) {
    std::ranges::stable_partition(function.args, &Halide::Argument::is_scalar);
  }
  if (hq::gen::source_backend != nullptr) {
    const std::string source = hq::gen::source_backend->emit(module.functions().back(), chip);
    std::ofstream(stem + ".cpp") << source;
    return;
  }
  if (target.has_feature(Halide::Target::CUDA)) {
    std::ofstream(stem + ".ptx") << hq::gen::finish_cuda_module(module, sm);
  }
  module.compile(files);
}

}  // namespace

int main(int argc, char** argv) {
  try {
    generate({argv + 1, argv + argc});
    return 0;
  } catch (const Halide::Error& error) {
    std::cerr << error.what() << '\n';
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
  }
  return 1;
}
