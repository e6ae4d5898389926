// The command line, and the way from an exception to an exit code.
#include <CLI/CLI.hpp>
#include <halquant/halquant.hpp>

#include <csignal>
#include <cstdio>
#include <exception>
#include <string>

#include "cli/commands.h"
#include "cli/failure.h"
#include "cli/interrupt.h"
#include "cli/text.h"

namespace {

using cli::ExitCode;

constexpr const char* kFooter = R"(Examples:
  halquant quantize model.safetensors model-fp8.safetensors
  HALQUANT_TARGET=avx2 halquant check

HALQUANT_TARGET forces one of the targets that `halquant info` lists.

Exit codes: 0 success, 1 unexpected failure, 2 wrong command line, 3 bad input file,
4 weights that cannot be converted, 5 output not written, 6 target cannot run, 7 wrong result.)";

void add_quantize(CLI::App& app, cli::QuantizeRequest& request) {
  const CLI::Validator not_empty(
      [](const std::string& path) { return path.empty() ? "the path is empty" : ""; }, "");
  CLI::App* command =
      app.add_subcommand("quantize", "Convert the weight matrices of a checkpoint to block FP8");
  // Through strings: CLI11 would read a std::filesystem::path only up to its first space.
  const auto add_path = [&](const char* name, std::filesystem::path& path, const char* help) {
    command
        ->add_option_function<std::string>(
            name, [&path](const std::string& text) { path = text; }, help)
        ->type_name("PATH")
        ->check(not_empty)
        ->required();
  };
  add_path("input", request.input, "A .safetensors file with f32, f16 or bf16 weights");
  add_path("output", request.output, "The .safetensors file to write");
  command->add_flag("--overwrite", request.overwrite, "Replace the output if it exists");
  command->callback([&request] { cli::run_quantize(request); });
}

void parse_and_run(int argc, char** argv) {
  CLI::App app("Quantization kernels that give the same bytes on every target", "halquant");
  app.set_version_flag("--version", std::string("halquant ") + hq_version());
  app.footer(kFooter);
  app.require_subcommand(0, 1);  // with a minimum of 1, a misspelt command would not be named

  cli::QuantizeRequest request;
  add_quantize(app, request);
  app.add_subcommand("info", "Print the targets built in and the one in use")
      ->callback(cli::run_info);
  app.add_subcommand("check", "Run every operator, compare it with its golden, and time it")
      ->callback(cli::run_check);

  try {
    app.parse(argc, argv);
    if (app.get_subcommands().empty()) throw CLI::RequiredError("A subcommand");
  } catch (const CLI::Success& help_or_version) {
    app.exit(help_or_version);
  } catch (const CLI::ParseError& error) {
    throw cli::Failure(ExitCode::kUsage, std::string(error.what()) + "; see halquant --help");
  }
}

int fail(ExitCode code, const std::exception& error) {
  std::fflush(stdout);
  std::fprintf(stderr, "halquant: %s\n", cli::printable(error.what()).c_str());
  return static_cast<int>(code);
}

}  // namespace

int main(int argc, char** argv) try {
  parse_and_run(argc, argv);
  return static_cast<int>(ExitCode::kSuccess);
} catch (const cli::Failure& failure) {
  return fail(failure.code(), failure);
} catch (const cli::Interrupted& interrupted) {
  // Dying of the signal, now that all is tidy, tells a calling shell to stop as well.
  std::signal(interrupted.signal, SIG_DFL);
  std::raise(interrupted.signal);
  return static_cast<int>(ExitCode::kUnexpected);
} catch (const halquant::Error& error) {
  const bool of_target =
      error.status() == HQ_ERROR_UNAVAILABLE || error.status() == HQ_ERROR_DEVICE;
  return fail(of_target ? ExitCode::kTargetFailed : ExitCode::kUnexpected, error);
} catch (const std::exception& error) {
  return fail(ExitCode::kUnexpected, error);
}
