#include <algorithm>
#include <optional>

#include "cli/checkpoint/tensor_kinds.h"
#include "cli/commands/commands.h"
#include "cli/commands/target.h"
#include "cli/conversion/conversion.h"
#include "cli/conversion/recipe.h"
#include "cli/io/json.h"
#include "cli/io/text.h"
#include "cli/report/report.h"

namespace cli {
namespace {

using Experts = RecipeOptions::Experts;

// Why the input counts as quantized, if it does.
std::optional<Failure> sign_of_quantization(const Checkpoint& input, const std::string& advice) {
  for (const std::string_view config : input.configs()) {
    const std::string_view settings = json::find(config, "quantization_config");
    if (json::members(settings).empty()) continue;
    const std::string method = json::as_string(json::find(settings, "quant_method"));
    return failure_at(input.path() / kConfigName,
                      "the model is already quantized: it has a \"quantization_config\"" +
                          (method.empty() ? "" : " for " + quote(method)) + advice,
                      ExitCode::kNotConvertible);
  }
  for (const auto& [shard, entry] : input.tensors()) {
    if (shard->is_side_file || !is_quantized(*entry)) continue;
    return failure_at(shard->path,
                      "is already quantized: it holds " + quote(entry->name) + ", of dtype " +
                          entry->dtype + advice,
                      ExitCode::kNotConvertible);
  }
  return std::nullopt;
}

// Rounding twice loses more than rounding once, so it has to be asked for.
std::vector<Source> sources_of(const Checkpoint& input, const Request& request) {
  const std::optional<Failure> sign = sign_of_quantization(
      input, request.scheme.empty() ? ". With --scheme, an FP8 model is converted again" : "");
  if (!sign) return plain_sources(input);
  if (request.scheme.empty()) throw Failure(*sign);
  std::vector<Source> sources = decoded_sources(input);
  for (const Source& source : sources) {
    if (!source.encoding || source.stored.entry->dtype.starts_with("F8_")) continue;
    throw source.stored.failure(
        "is already quantized, and not to FP8; convert the original, or run dequantize first",
        ExitCode::kNotConvertible);
  }
  if (std::ranges::none_of(sources, [](const Source& each) { return each.encoding.has_value(); }))
    throw Failure(*sign);
  return sources;
}

// transformers would take a learned `scale` for the FP8 scales, and nothing would round as trained.
void check_not_in_training(const Checkpoint& input, std::span<const Source> sources) {
  for (const Source& source : sources) {
    const std::string& name = source.stored_name();
    const StoredTensor* weight =
        leaf_of(name) == "scale" ? input.find(child_of(parent_of(name), "weight")) : nullptr;
    const bool is_learned = name.ends_with("quantizer.fitted_scale") ||
                            name.ends_with("quantizer.settings") ||
                            (weight != nullptr && is_weight_matrix(*weight->entry));
    if (!is_learned || source.is_companion || source.stored.shard->is_side_file) continue;
    throw source.stored.failure(
        "belongs to quantization-aware training; halquant.nn.export(model, folder) writes what "
        "was trained, and halquant.nn.unswap_linears(model) leaves plain layers to convert",
        ExitCode::kNotConvertible);
  }
}

RecipeOptions options_of(const Request& request, Experts stacked_experts) {
  return {{request.group_size, request.pow2_scales, request.convert_ragged},
          request.skip,
          stacked_experts};
}

// The choice goes by the model alone, so that --skip cannot change the scheme. It never costs the
// model a loader that the usual scheme has.
const char* default_scheme(const Model& model, const Request& request) {
  if (request.pow2_scales || request.convert_ragged) return kUsualScheme;
  const RecipeOptions options{.stacked_experts = Experts::kConvertIfAllRead};
  const Recipe usual(model, kUsualScheme, options);
  if (!usual.refusal && usual.converts_most()) return kUsualScheme;
  const Recipe other(model, kSchemeForAnyShape, options);
  const bool is_worse = other.refusal || (other.fails_in_a_loader() && !usual.fails_in_a_loader());
  return is_worse ? kUsualScheme : kSchemeForAnyShape;
}

Conversion conversion_by(const Model& model, const Recipe& recipe) {
  const Checkpoint& input = model.checkpoint;
  Conversion conversion{"quantize", input, recipe.steps(model)};
  drop_outdated_duplicates(conversion);
  if (input.is_folder()) {
    const bool is_again = std::ranges::any_of(model.sources, &Source::is_companion);
    conversion.config = json::with(is_again ? without_quantization(input.config()) : input.config(),
                                   "quantization_config",
                                   json::styled_for(input.config(), recipe.quantization_config));
  }
  return conversion;
}

// What each scheme would give, if it were named.
std::vector<Alternative> alternatives(const Model& model, const Request& request) {
  std::vector<Alternative> all;
  for (const std::string& name : scheme_names()) {
    RecipeOptions options = options_of(request, Experts::kConvert);
    if (name != (request.scheme.empty() ? kUsualScheme : request.scheme)) options.scheme = {};
    const Recipe recipe(model, name, options);
    Alternative& each = all.emplace_back(Alternative{name, recipe.loaders});
    if (recipe.refusal) continue;
    try {
      each.output_bytes = plan_files(conversion_by(model, recipe)).output_bytes();
      each.converts_most = recipe.converts_most();
    } catch (const Failure&) {  // NOLINT(bugprone-empty-catch): it must not stop another scheme
    }
  }
  return all;
}

Failure with_alternatives(const Failure& refusal, const Model& model, const Request& request) {
  std::vector<std::string> names;
  for (const Alternative& each : alternatives(model, request)) {
    if (each.output_bytes) names.push_back(each.scheme);
  }
  if (names.empty()) return refusal;
  return {refusal.code(),
          refusal.what() + (". It converts with --scheme " + listed_text(names, "or"))};
}

}  // namespace

void run_quantize(const Request& request) {
  const Stopwatch clock;
  if (request.scheme.empty() && request.group_size != 0)
    throw Failure(ExitCode::kUsage, "--group-size needs a --scheme");
  if (!request.scheme.empty()) make_scheme(request.scheme, options_of(request, {}).scheme);
  const hq_device device = chosen_device();
  const Checkpoint input(request.input);
  if (input.is_folder()) required_config(input);
  Model model{input, sources_of(input, request), {}};
  check_not_in_training(input, model.sources);
  model.recognized = recognize(input, model.sources, request.family, request.family_table);

  // A state.json of 0.1.0 names no scheme. Such a run ends as it began.
  const bool is_of_first_release = (request.scheme.empty() || request.scheme == kUsualScheme) &&
                                   was_begun("quantize", request, {});
  const bool is_named = !request.scheme.empty();
  const Recipe recipe =
      is_of_first_release ? Recipe(model, kUsualScheme, options_of(request, Experts::kKeep))
      : is_named          ? Recipe(model, request.scheme, options_of(request, Experts::kConvert))
                          : Recipe(model, default_scheme(model, request),
                                   options_of(request, Experts::kConvertIfAllRead));
  if (recipe.refusal) throw with_alternatives(*recipe.refusal, model, request);

  Quantization summary{model.recognized, recipe, {}};
  if (request.dry_run || !recipe.converts_most())
    summary.alternatives = alternatives(model, request);
  Conversion conversion = conversion_by(model, recipe);
  // Measuring costs more than converting, and for a whole model `compare` does it.
  conversion.writer = {device, request.threads, /*measures_error=*/!input.is_folder()};
  if (!is_of_first_release) {
    conversion.settings = {{"scheme", json::string(recipe.name)},
                           {"group_size", std::to_string(recipe.scheme->group_size())}};
  }
  const Outcome outcome = carry_out(conversion, request);
  print_report(conversion, &summary, request, outcome, clock.seconds());
}

}  // namespace cli
