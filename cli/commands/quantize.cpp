#include <algorithm>
#include <map>

#include "cli/checkpoint/tensor_kinds.h"
#include "cli/commands/commands.h"
#include "cli/commands/target.h"
#include "cli/conversion/conversion.h"
#include "cli/conversion/plan.h"
#include "cli/io/json.h"
#include "cli/io/text.h"
#include "cli/report/report.h"
#include "cli/schemes/skip_lists.h"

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
    if (shard->is_side_file || !is_quantized(*entry)) continue;
    throw failure_at(
        shard->path,
        "is already quantized: it holds " + quote(entry->name) + ", of dtype " + entry->dtype,
        ExitCode::kNotConvertible);
  }
}

// transformers would take a learned `scale` for the FP8 scales, and nothing would round as trained.
void check_not_in_training(const Checkpoint& input) {
  for (const StoredTensor& tensor : input.tensors()) {
    const std::string& name = tensor.entry->name;
    const StoredTensor* weight =
        leaf_of(name) == "scale" ? input.find(child_of(parent_of(name), "weight")) : nullptr;
    const bool is_learned = name.ends_with("quantizer.fitted_scale") ||
                            (weight != nullptr && is_weight_matrix(*weight->entry));
    if (!is_learned || tensor.shard->is_side_file) continue;
    throw tensor.failure(
        "is a scale of quantization-aware training; call halquant.nn.unswap_linears(model), "
        "which leaves plain layers with the rounded weights, and save the model again",
        ExitCode::kNotConvertible);
  }
}

Failure nothing_to_convert(const Checkpoint& input, const Recognition& recognized,
                           std::span<const Layer> plan) {
  std::map<std::string, size_t> counts;
  for (const Layer& layer : plan) counts[layer.reason->text]++;
  std::string cause = "has nothing to convert as a model of the family " + recognized.name +
                      ": all of its " + std::to_string(plan.size()) + " tensors stay as they are";
  for (const auto& [text, count] : counts)
    cause.append("; ").append(text).append(": ").append(std::to_string(count));
  if (counts.contains(kept::kRagged.text) || counts.contains(kept::kRaggedParts.text)) {
    cause += ". --convert-ragged converts ragged layers, which the loaders may refuse or misread";
  } else if (recognized.by == Recognition::By::kTensors) {
    cause += ". Other families have the same names; --family takes the model_type";
  } else if (!recognized.is_generic() && (counts.contains(kept::kNotInFamily.text) ||
                                          counts.contains(kept::kLoaderKeeps.text))) {
    cause += ". " + how_to_force();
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
  check_not_in_training(input);

  Recognition recognized = recognize(input, request.family, request.family_table);
  const std::vector<Layer> plan =
      plan_conversion(input, recognized, {request.skip, request.convert_ragged});
  if (std::ranges::count(plan, nullptr, &Layer::reason) == 0)
    throw nothing_to_convert(input, recognized, plan);
  const SkipLists lists = make_skip_lists(input, recognized.family, plan);
  if (lists.misses_a_layer_in_vllm) recognized.family.loaders["vllm"] = "fails";

  Conversion conversion{"quantize", input, {}};
  conversion.recognized = &recognized;
  for (size_t i = 0; i < plan.size(); i++) {
    const Action action = plan[i].reason == nullptr ? Action::kQuantize : Action::kCopy;
    conversion.steps.push_back({input.tensors()[i], action, plan[i].reason});
  }
  drop_outdated_duplicates(conversion);
  // Measuring costs more than converting, and for a whole model `compare` does it.
  conversion.writer = {device, request.pow2_scales ? HQ_RULE_POW2 : HQ_RULE_MULTIPLY,
                       request.threads, /*measures_error=*/!input.is_folder()};
  conversion.quantization_config = quantization_config(lists, request);
  if (input.is_folder()) {
    conversion.config =
        json::with(input.config(), "quantization_config",
                   json::styled_for(input.config(), conversion.quantization_config));
  }
  const Outcome outcome = carry_out(conversion, request);
  print_report(conversion, request, outcome, clock.seconds());
}

}  // namespace cli
