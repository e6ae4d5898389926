#include <algorithm>

#include "cli/commands/commands.h"
#include "cli/commands/target.h"
#include "cli/conversion/conversion.h"
#include "cli/conversion/experts.h"
#include "cli/families/recognition.h"
#include "cli/report/report.h"

namespace cli {
namespace {

std::vector<Step> steps_for(const Checkpoint& input, std::span<const Source> sources) {
  std::vector<Step> steps;
  for (const Source& source : sources) {
    Step& step = steps.emplace_back(Step::keeping(source));
    if (source.encoding) step.action = Action::kConvert;
  }
  if (std::ranges::count(steps, Action::kConvert, &Step::action) == 0) {
    throw failure_at(input.path(), "has nothing to convert: it holds no quantized tensor",
                     ExitCode::kNotConvertible);
  }
  const std::optional<Family> family = declared_family(input);
  if (!family) return steps;
  for (Restacked& stack : restack(sources, *family)) {
    for (const Source* source : stack.sources)
      steps[source - sources.data()] = {source, Action::kConvert};
    steps[stack.sources.front() - sources.data()].results.push_back({std::move(stack.values)});
  }
  return steps;
}

}  // namespace

void run_dequantize(const Request& request) {
  const Stopwatch clock;
  chosen_device();  // a bad HALQUANT_TARGET fails before any work
  const Checkpoint input(request.input);
  const std::vector<Source> sources = decoded_sources(input);
  Conversion conversion{"dequantize", input, steps_for(input, sources)};
  drop_outdated_duplicates(conversion);
  conversion.writer.threads = request.threads;
  if (input.is_folder()) conversion.config = without_quantization(required_config(input));
  const Outcome outcome = carry_out(conversion, request);
  print_report(conversion, nullptr, request, outcome, clock.seconds());
}

}  // namespace cli
