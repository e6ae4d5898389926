#include <algorithm>

#include "cli/commands/commands.h"
#include "cli/commands/target.h"
#include "cli/conversion/conversion.h"
#include "cli/io/json.h"
#include "cli/report/report.h"
#include "cli/schemes/fp8_reader.h"

namespace cli {
namespace {

std::string without_quantization(const std::string& config) {
  std::string text = json::without(config, "quantization_config");
  const std::string_view inner = json::find(text, "text_config");
  if (!inner.starts_with('{')) return text;
  return json::with(text, "text_config", json::without(inner, "quantization_config"));
}

}  // namespace

void run_dequantize(const Request& request) {
  const Stopwatch clock;
  chosen_device();  // a bad HALQUANT_TARGET fails before any work
  const Checkpoint input(request.input);
  Conversion conversion{"dequantize", input, plan_dequantization(input)};
  if (std::ranges::count(conversion.steps, Action::kDequantize, &Step::action) == 0) {
    throw failure_at(input.path(), "has nothing to convert: it holds no FP8 tensor",
                     ExitCode::kNotConvertible);
  }
  drop_outdated_duplicates(conversion);
  conversion.writer.threads = request.threads;
  if (input.is_folder()) conversion.config = without_quantization(required_config(input));
  const Outcome outcome = carry_out(conversion, request);
  print_report(conversion, request, outcome, clock.seconds());
}

}  // namespace cli
