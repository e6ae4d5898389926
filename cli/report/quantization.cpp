#include "cli/report/quantization.h"

#include <cstdio>
#include <map>

#include "cli/io/text.h"

namespace cli {
namespace {

std::string loaders_that(const Verdicts& verdicts, std::string_view wanted) {
  static const std::map<std::string, const char*> names = {
      {"transformers", "transformers"},
      {"transformers_cpu", "transformers on a CPU"},
      {"transformers_dequantize", "transformers with dequantize=True"},
      {"transformers_gpu", "transformers on a GPU"},
      {"vllm", "vLLM"}};
  std::string text;
  for (const auto& [loader, verdict] : verdicts) {
    if (verdict == wanted) text.append(text.empty() ? "" : ", ").append(names.at(loader));
  }
  return text;
}

bool is_fallback(const Recipe& recipe, const Request& request) {
  return request.scheme.empty() && recipe.name != kUsualScheme;
}

void print_scheme(const Quantization& quantization, const Request& request) {
  const Recipe& recipe = quantization.recipe;
  std::string text = "Scheme: " + recipe.name;
  if (const uint64_t group = recipe.scheme->group_size(); group != 0)
    text += ", in groups of " + std::to_string(group);
  if (is_fallback(recipe, request)) {
    text += std::string(", since ") + kUsualScheme +
            " would convert less than half of the linear weights";
  }
  std::puts((text + '.').c_str());

  std::vector<std::string> better;
  for (const Alternative& each : quantization.alternatives) {
    if (each.converts_most && !recipe.converts_most()) better.push_back(each.scheme);
  }
  if (!better.empty()) {
    std::printf("Most of the linear weights stay as they are. --scheme %s converts them.\n",
                listed_text(better, "or").c_str());
  }
}

void print_family(const Recognition& recognized) {
  std::string text = "Family: " + recognized.name;
  if (recognized.by == Recognition::By::kFlag) text += ", as --family says";
  if (recognized.by == Recognition::By::kTensors) {
    text += ", which the tensors fit";
    if (!recognized.model_type.empty())
      text += "; the model_type " + quote(recognized.model_type) + " is unknown";
  }
  std::puts((printable(text) + '.').c_str());
}

std::string verdicts_json(const Verdicts& verdicts) {
  json::Fields loaders;
  for (const auto& [loader, verdict] : verdicts)
    loaders.emplace_back(loader, json::string(verdict));
  return json::one_line_object(loaders);
}

std::string family_json(const Quantization& quantization) {
  using By = Recognition::By;
  const Recognition& recognized = quantization.recognized;
  const char* by = recognized.by == By::kModelType ? "model_type"
                   : recognized.by == By::kTensors ? "tensors"
                                                   : "flag";
  return json::one_line_object({{"name", json::string(recognized.name)},
                                {"recognized_by", json::string(by)},
                                {"loaders", verdicts_json(quantization.recipe.loaders)}});
}

std::string scheme_json(const Recipe& recipe, const Request& request) {
  const uint64_t group = recipe.scheme->group_size();
  const char* by = is_fallback(recipe, request) ? "fallback"
                   : request.scheme.empty()     ? "default"
                                                : "flag";
  return json::one_line_object({{"name", json::string(recipe.name)},
                                {"group_size", group == 0 ? "null" : std::to_string(group)},
                                {"chosen_by", json::string(by)}});
}

}  // namespace

void print_alternatives(const Quantization& quantization) {
  std::vector<Row> rows = {{"--scheme", "output", "cannot be read by"}};
  for (const Alternative& each : quantization.alternatives) {
    rows.push_back({each.scheme, each.output_bytes ? size_text(*each.output_bytes) : "refused",
                    loaders_that(each.loaders, "fails")});
  }
  std::puts("");
  print_table(rows, "lrl");
}

void print_quantization(const Quantization& quantization, const Request& request) {
  print_family(quantization.recognized);
  print_scheme(quantization, request);
  for (const auto& [verdict, lead] : {std::pair("reads", "The family is tested with: "),
                                      std::pair("untested", "It is not tested with: "),
                                      std::pair("fails", "The result cannot be read by: ")}) {
    const std::string loaders = loaders_that(quantization.recipe.loaders, verdict);
    if (!loaders.empty()) std::printf("%s%s.\n", lead, loaders.c_str());
  }
}

void add_quantization(JsonReport& report, const Quantization* quantization, const Request& request,
                      bool is_folder) {
  const bool is_known = quantization != nullptr;
  const std::string config = is_known ? quantization->recipe.quantization_config : "null";
  report.add("family", is_known ? family_json(*quantization) : "null");
  report.add("scheme", is_known ? scheme_json(quantization->recipe, request) : "null");
  report.add("quantization_config", is_folder ? config : "null");
  report.add("required_quantization_config", is_folder ? "null" : config);
  if (!is_known || !request.dry_run) {
    report.add("schemes", "null");
    return;
  }
  report.add_list("schemes", quantization->alternatives.size(), [&](size_t i) -> json::Fields {
    const Alternative& each = quantization->alternatives[i];
    return {{"name", json::string(each.scheme)},
            {"output_bytes", each.output_bytes ? std::to_string(*each.output_bytes) : "null"},
            {"loaders", verdicts_json(each.loaders)}};
  });
}

}  // namespace cli
