// The command line, and the way from an exception to an exit code.
#include <CLI/CLI.hpp>
#include <halquant/halquant.hpp>

#include <cerrno>
#include <csignal>
#include <cstdio>
#include <exception>
#include <string>

#include "cli/commands/commands.h"
#include "cli/failure.h"
#include "cli/io/interrupt.h"
#include "cli/io/text.h"
#include "cli/report/json_report.h"
#include "cli/report/progress.h"
#include "cli/schemes/scheme.h"

namespace {

using cli::ExitCode;
using cli::Request;

constexpr const char* kFooter = R"(Examples:
  halquant quantize Qwen3-8B Qwen3-8B-FP8
  halquant compare Qwen3-8B Qwen3-8B-FP8
  halquant quantize --help
  HALQUANT_TARGET=avx2 halquant check

HALQUANT_TARGET forces one of the targets that `halquant info` lists.

Exit codes: 0 success, 1 unexpected failure, 2 wrong command line, 3 bad input file,
4 weights that cannot be converted, 5 output not written, 6 target cannot run, 7 mismatch,
8 packages missing.)";

constexpr const char* kQuantizeFooter = R"(Examples:
  halquant quantize Qwen3-8B Qwen3-8B-FP8
  halquant quantize Qwen3-8B Qwen3-8B-int4 --scheme int4
  halquant quantize Qwen3-8B --dry-run
  halquant quantize Qwen3-8B Qwen3-8B-FP8 --skip layers.0 --skip 'layers.3[45].mlp'
  halquant quantize Qwen3-8B Qwen3-8B-FP8 --skip '*_attn'

The result is a model for transformers and vLLM: layers that they would misread are kept.
If the run is cut short, the same command resumes from the shards that are done.
A single file gets the same layers converted, and each tensor's error reported.)";

constexpr const char* kDequantizeFooter = R"(Examples:
  halquant dequantize DeepSeek-V3 DeepSeek-V3-bf16
  halquant dequantize model-fp8.safetensors model.safetensors

If the run on a folder is cut short, the same command resumes from the shards that are done.)";

constexpr const char* kCompareFooter = R"(Examples:
  halquant compare Qwen3-8B Qwen3-8B-FP8 | head
  halquant compare a.safetensors b.safetensors --json

The error is the RMS of B - A over the RMS of A. Quantized tensors count with their scales applied.)";

CLI::Validator not_empty(const std::string& what) {
  return {
      [what](const std::string& text) { return text.empty() ? "the " + what + " is empty" : ""; },
      ""};
}

// Through a string: CLI11 would read a std::filesystem::path only up to its first space.
CLI::Option* add_path(CLI::App& command, const char* name, std::filesystem::path& path,
                      const char* help) {
  return command
      .add_option_function<std::string>(
          name, [&path](const std::string& text) { path = text; }, help)
      ->type_name("PATH")
      ->check(not_empty("path"));
}

void add_common_flags(CLI::App& command, Request& request) {
  command.add_option("--threads", request.threads, "The most threads to work on tensors")
      ->type_name("N")
      ->check(CLI::Range(1, 1024).description(""));
  command.add_flag("--json", request.json, "Print the report, or the error, as one JSON object");
}

CLI::App& add_conversion(CLI::App& app, const char* name, const char* summary, Request& request,
                         void (*run)(const Request&)) {
  CLI::App& command = *app.add_subcommand(name, summary);
  add_path(command, "input", request.input, "A Hugging Face folder, or one .safetensors file")
      ->required();
  add_path(command, "output", request.output, "The folder or file to write");
  command.add_flag("--overwrite", request.overwrite,
                   "Replace the output, once the new one is complete");
  command.add_flag("--dry-run", request.dry_run, "Print the plan and the sizes; write nothing");
  add_common_flags(command, request);
  command.callback([&request, run] {
    if (request.output.empty() && !request.dry_run) throw CLI::RequiredError("output");
    run(request);
  });
  return command;
}

void add_commands(CLI::App& app, Request& request) {
  CLI::App& quantize = add_conversion(app, "quantize", "Quantize a model's weight matrices",
                                      request, cli::run_quantize);
  quantize
      .add_option("--scheme", request.scheme,
                  cli::listed_text(cli::scheme_names(), "or") + "; by default " +
                      cli::kUsualScheme + ", or " + cli::kSchemeForAnyShape +
                      " if that would convert little")
      ->type_name("NAME")
      ->check(not_empty("name"));
  quantize
      .add_option("--group-size", request.group_size,
                  "For int4: 32, 64 or 128; by default the largest that fits every layer")
      ->type_name("N")
      ->check(CLI::Range(1, 1 << 20).description(""));
  quantize
      .add_option("--skip", request.skip,
                  "Also keep the layers with this as whole dotted parts of their name; repeatable")
      ->type_name("GLOB")
      ->allow_extra_args(false);
  quantize
      .add_option("--family", request.family,
                  "Convert as a model of this model_type; generic goes by the layers' names")
      ->type_name("NAME");
  add_path(quantize, "--family-table", request.family_table,
           "Use this table of families in place of the built-in one");
  quantize.add_flag("--convert-ragged", request.convert_ragged,
                    "For fp8-block: also convert layers with a side that is no multiple of 128");
  quantize.add_flag("--pow2-scales", request.pow2_scales,
                    "For fp8-block: make the scales powers of two (ue8m0)");
  quantize.footer(kQuantizeFooter);

  add_conversion(app, "dequantize", "Convert a quantized model back to bf16", request,
                 cli::run_dequantize)
      .footer(kDequantizeFooter);

  CLI::App& compare = *app.add_subcommand(
      "compare", "Report each tensor's error between two models, the worst first");
  add_path(compare, "A", request.input, "The reference: a folder or a .safetensors file")
      ->required();
  add_path(compare, "B", request.output, "The one to measure against it")->required();
  add_common_flags(compare, request);
  compare.footer(kCompareFooter)->callback([&request] { cli::run_compare(request); });

  // The Python package's command answers to this name itself, and hands the others on.
  app.add_subcommand("evaluate", "Measure how far two models' predictions are apart")
      ->allow_extras()
      ->callback([] {
        throw cli::Failure(ExitCode::kUsage,
                           "evaluate runs the models in transformers, so it is part of the Python "
                           "package's command: pip install 'halquant[evaluate]'");
      });

  app.add_subcommand("info", "Print the targets built in and the one in use")
      ->callback(cli::run_info);
  app.add_subcommand("check", "Run every operator, compare it with its golden, and time it")
      ->callback(cli::run_check);
}

class Program {
 public:
  void parse_and_run(int argc, char** argv) {
    CLI::App app("Quantization kernels that give the same bytes on every target", "halquant");
    app.set_version_flag("--version", std::string("halquant ") + hq_version());
    app.footer(kFooter);
    app.require_subcommand(0, 1);  // with a minimum of 1, a misspelt command would not be named
    add_commands(app, request_);
    for (CLI::App* command : app.get_subcommands({})) {
      command->preparse_callback([this, command](size_t) { command_ = command->get_name(); });
    }

    try {
      app.parse(argc, argv);
      if (app.get_subcommands().empty()) throw CLI::RequiredError("A subcommand");
    } catch (const CLI::Success& help_or_version) {
      app.exit(help_or_version);
    } catch (const CLI::ParseError& error) {
      request_.json = false;  // how far the parser got must not decide the form of the answer
      throw cli::Failure(ExitCode::kUsage, std::string(error.what()) + "; see halquant --help");
    }
    // A reader that has seen enough, as `head` has, is no failure.
    if ((std::fflush(stdout) != 0 || std::ferror(stdout) != 0) && errno != EPIPE) {
      throw cli::Failure(ExitCode::kOutputFailed, "cannot write the report to standard output");
    }
  }

  int fail(ExitCode code, const std::exception& error) const {
    if (request_.json && code != ExitCode::kMismatch) {  // that one follows a whole report
      cli::JsonReport report(command_);
      report.add("error", cli::json::object({{"exit_code", std::to_string(static_cast<int>(code))},
                                             {"message", cli::json::string(error.what())}}));
      report.finish();
    }
    std::fflush(stdout);
    cli::tell(error.what());
    return static_cast<int>(code);
  }

 private:
  Request request_;
  std::string command_;
};

}  // namespace

int main(int argc, char** argv) {
  Program program;
  try {
    program.parse_and_run(argc, argv);
    return static_cast<int>(ExitCode::kSuccess);
  } catch (const cli::Failure& failure) {
    return program.fail(failure.code(), failure);
  } catch (const cli::Interrupted& interrupted) {
    // Dying of the signal, now that all is tidy, tells a calling shell to stop as well.
    std::signal(interrupted.signal, SIG_DFL);
    std::raise(interrupted.signal);
    return static_cast<int>(ExitCode::kUnexpected);
  } catch (const halquant::Error& error) {
    const bool of_target =
        error.status() == HQ_ERROR_UNAVAILABLE || error.status() == HQ_ERROR_DEVICE;
    return program.fail(of_target ? ExitCode::kTargetFailed : ExitCode::kUnexpected, error);
  } catch (const std::exception& error) {
    return program.fail(ExitCode::kUnexpected, error);
  }
}
