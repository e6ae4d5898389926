// Compiles one kernel, or describes the arguments of many:
//
//   OPERATOR SYMBOL OUTPUT_STEM HALIDE_TARGET [PARAMETER=VALUE]...
//   --signature OPERATOR HEADER FAMILY[,PARAMETER=VALUE]...
//
// The first writes OUTPUT_STEM.o, and for CUDA OUTPUT_STEM.ptx. With HALQUANT_EMIT_LISTINGS in the
// environment it also writes the lowered statement and the assembly, for reading. A program with a
// source back end writes OUTPUT_STEM.cpp instead, for the parameter `chip`, or with
// `report_cost=true` prints the kernel's modelled cost. With `list_knobs=true` it only prints the
// schedule's knobs.
#include <Halide.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <exception>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "lowering/common/passes.h"
#include "lowering/common/source_backend.h"
#include "signature.h"

namespace {

using Halide::OutputFileType;
using Parameters = std::map<std::string, std::string>;
using Words = std::span<const std::string>;

// Assertions are compiled out, so a pipeline that Halide only warns about would be silently wrong.
class FatalWarnings : public Halide::CompileTimeErrorReporter {
  void warning(const char* message) override { error(message); }
  [[noreturn]] void error(const char* message) override {
    std::cerr << message << '\n';
    std::_Exit(1);  // Halide reports from a destructor.
  }
};

Parameters read_parameters(Words words) {
  Parameters parameters;
  for (const std::string& word : words) {
    const size_t equals = word.find('=');
    parameters[word.substr(0, equals)] = word.substr(equals + 1);
  }
  return parameters;
}

Halide::Internal::AbstractGeneratorPtr create(const std::string& name, const Halide::Target& target,
                                              const Parameters& parameters) {
  auto generator =
      Halide::Internal::GeneratorRegistry::create(name, Halide::GeneratorContext(target));
  if (!generator) throw std::runtime_error("no generator is named " + name);
  for (const auto& [parameter, value] : parameters) {
    if (parameter == "chip" || parameter == "report_cost") continue;
    generator->set_generatorparam_value(parameter, value);
  }
  return generator;
}

void write_signature(Words args) {
  hq::gen::Signature signature;
  for (const std::string& kernel : args.subspan(2)) {
    const std::vector<std::string> words = Halide::Internal::split_string(kernel, ",");
    const Parameters parameters = read_parameters(Words(words).subspan(1));
    signature.add_kernel(words[0],
                         create(args[0], Halide::get_host_target(), parameters)->arginfos());
  }
  std::ofstream(args[1]) << signature.header(args[0]);
}

// Through assembly text, for the instructions that Halide cannot name.
void assemble_for_x86(const std::string& stem) {
  std::string source = stem + ".s";
  std::string object = stem + ".o";
  const std::vector<char> text = Halide::Internal::read_entire_file(source);
  std::ofstream(source) << hq::gen::finish_x86_assembly({text.begin(), text.end()});

  std::string program = "as";
  std::string flag = "-o";
  const std::array<char*, 5> command{program.data(), source.data(), flag.data(), object.data()};
  pid_t child = 0;
  int status = 0;
  if (posix_spawnp(&child, command[0], nullptr, nullptr, command.data(), environ) != 0 ||
      waitpid(child, &status, 0) != child || status != 0) {
    throw std::runtime_error("`as` could not assemble " + source);
  }
}

void write_source(const Halide::Internal::LoweredFunc& kernel, const std::string& stem,
                  Parameters parameters) {
  const hq::gen::SourceBackend& backend = *hq::gen::source_backend;
  if (parameters.contains("report_cost")) {
    const int block_width =
        parameters["epilogue"] == "blocks" ? hq::kTileSide : std::stoi(parameters.at("max_width"));
    std::cout << backend.report_cost(kernel, parameters.at("chip"), block_width) << '\n';
    return;
  }
  const std::string source = backend.emit(kernel, parameters.at("chip"));
  std::ofstream(stem + ".cpp") << source;
}

void compile(Words args) {
  const std::string& stem = args[2];
  // The runtime checks the arguments, and provides the little that a kernel calls.
  const Halide::Target target(args[3] +
                              "-strict_float-large_buffers-user_context"
                              "-no_runtime-no_asserts-no_bounds_query");
  const Parameters parameters = read_parameters(args.subspan(4));
  const auto generator = create(args[0], target, parameters);
  if (parameters.contains("list_knobs")) {
    generator->build_pipeline();
    return;
  }

  const bool lists = std::getenv("HALQUANT_EMIT_LISTINGS") != nullptr;
  const bool assembles = hq::gen::has_streaming_stores(target);
  std::map<OutputFileType, std::string> files;
  if (!assembles) files[OutputFileType::object] = stem + ".o";
  if (assembles || lists) files[OutputFileType::assembly] = stem + ".s";
  if (lists) files[OutputFileType::conceptual_stmt] = stem + ".stmt";
  Halide::Module module = generator->build_module(args[1]);
  if (hq::gen::source_backend != nullptr) {
    write_source(module.functions().back(), stem, parameters);
    return;
  }
  if (target.has_feature(Halide::Target::CUDA)) {
    const std::string ptx = hq::gen::finish_cuda_module(module, std::stoi(parameters.at("sm")));
    std::ofstream(stem + ".ptx") << ptx;
  }
  module.compile(files);
  if (assembles) assemble_for_x86(stem);
  if (assembles && !lists) std::filesystem::remove(stem + ".s");
}

}  // namespace

int main(int argc, char** argv) {
  try {
    FatalWarnings reporter;
    Halide::set_custom_compile_time_error_reporter(&reporter);
    const std::vector<std::string> args(argv + 1, argv + argc);
    if (args.size() < 4) throw std::runtime_error("generators/main.cpp has the arguments");
    if (args[0] == "--signature") {
      write_signature(Words(args).subspan(1));
    } else {
      compile(args);
    }
    return 0;
  } catch (const Halide::Error& error) {
    std::cerr << error.what() << '\n';
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
  }
  return 1;
}
