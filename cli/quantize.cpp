#include <algorithm>
#include <map>

#include "cli/commands.h"
#include "cli/conversion.h"
#include "cli/json.h"
#include "cli/report.h"
#include "cli/skip_lists.h"
#include "cli/target.h"
#include "cli/text.h"

namespace cli {
namespace {

void check_not_quantized(const Checkpoint& input) {
  for (const std::string_view config : input.configs()) {
    const std::string_view settings = json::find(config, "quantization_config");
    if (json::members(settings).empty()) continue;
    const std::string method = json::as_string(json::find(settings, "quant_method"));
    throw failure_at(input.path() / kConfigName,
                     "the model is already quantized: it has a \"quantization_config\"" +
                         (method.empty() ? "" : " for " + quote(method)),
                     ExitCode::kNotConvertible);
  }
  for (const auto& [shard, entry] : input.tensors()) {
    if (!is_quantized(*entry)) continue;
    throw failure_at(
        shard->path,
        "is already quantized: it holds " + quote(entry->name) + ", of dtype " + entry->dtype,
        ExitCode::kNotConvertible);
  }
}

PlanOptions plan_options(const Checkpoint& input, const Request& request) {
  PlanOptions options{request.skip, input.is_folder(), request.convert_ragged, {}};
  for (const std::string_view config : input.configs()) {
    options.model_types.push_back(json::as_string(json::find(config, "model_type")));
    const std::vector<uint64_t> size = json::as_whole_numbers(json::find(config, "vocab_size"));
    if (size.size() == 1) options.vocabulary = size[0];
  }
  return options;
}

Failure nothing_to_convert(const Checkpoint& input, std::span<const Reason* const> reasons) {
  std::map<std::string, size_t> counts;
  for (const Reason* reason : reasons) counts[reason->text]++;
  std::string cause = "has nothing to convert: all of its " + std::to_string(reasons.size()) +
                      " tensors stay as they are";
  for (const auto& [text, count] : counts)
    cause.append("; ").append(text).append(": ").append(std::to_string(count));
  if (counts.contains(kept::kRagged.text)) {
    cause += ". --convert-ragged converts ragged layers, which the loaders may refuse or misread";
  }
  return failure_at(input.path(), cause, ExitCode::kNotConvertible);
}

std::string quantization_config(const SkipLists& lists, const Request& request) {
  json::Fields fields = {{"quant_method", R"("fp8")"},
                         {"fmt", R"("e4m3")"},
                         {"activation_scheme", R"("dynamic")"},
                         {"weight_block_size", "[128, 128]"}};
  if (request.pow2_scales) fields.emplace_back("scale_fmt", R"("ue8m0")");
  fields.emplace_back("ignored_layers", json::strings(lists.ignored_layers));
  fields.emplace_back("modules_to_not_convert", json::strings(lists.modules_to_not_convert));
  return json::object(fields);
}

}  // namespace

void run_quantize(const Request& request) {
  const Stopwatch clock;
  const hq_device device = chosen_device();
  const Checkpoint input(request.input);
  if (input.is_folder()) required_config(input);
  check_not_quantized(input);

  std::vector<const safetensors::Entry*> entries;
  for (const StoredTensor& tensor : input.tensors()) entries.push_back(tensor.entry);
  const PlanOptions options = plan_options(input, request);
  const std::vector<const Reason*> reasons = plan_conversion(entries, options);
  if (std::ranges::count(reasons, nullptr) == 0) throw nothing_to_convert(input, reasons);

  Conversion conversion{"quantize", input, {}};
  for (size_t i = 0; i < reasons.size(); i++) {
    const Action action = reasons[i] == nullptr ? Action::kQuantize : Action::kCopy;
    conversion.steps.push_back({input.tensors()[i], action, reasons[i]});
  }
  // Measuring costs more than converting, and for a whole model `compare` does it.
  conversion.writer = {device, request.pow2_scales ? HQ_RULE_POW2 : HQ_RULE_MULTIPLY,
                       request.threads, /*measures_error=*/!input.is_folder()};
  if (input.is_folder()) {
    conversion.quantization_config =
        quantization_config(make_skip_lists(entries, reasons, options), request);
    conversion.config =
        json::with(input.config(), "quantization_config",
                   json::styled_for(input.config(), conversion.quantization_config));
  }
  const Outcome outcome = carry_out(conversion, request);
  print_report(conversion, request, outcome, clock.seconds());
}

}  // namespace cli
