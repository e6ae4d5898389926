#include "cli/report/report.h"

#include <halquant/halquant.hpp>

#include <algorithm>
#include <cstdio>
#include <map>

#include "cli/checkpoint/names.h"
#include "cli/io/text.h"
#include "cli/report/json_report.h"
#include "cli/report/quantization.h"

namespace cli {
namespace {

using safetensors::Entry;
using std::to_string;

struct Totals {
  uint64_t input_bytes = 0;
  uint64_t resumed_bytes = 0;  // of the input

  explicit Totals(const Outcome& outcome) {
    for (const FileResult& file : outcome.files) {
      input_bytes += file.input_bytes;
      if (file.resumed) resumed_bytes += file.input_bytes;
    }
  }
};

const char* action_name(Action action) {
  if (action == Action::kKeep) return "kept";
  return action == Action::kDrop ? "dropped" : "converted";
}

const char* action_name(const FileResult& file) {
  if (file.kind == FileResult::Kind::kCopy) return "copied";
  if (file.kind == FileResult::Kind::kText) return "updated";
  return file.resumed ? "resumed" : "converted";
}

std::string result_text(const Step& step) {
  const std::string action = action_name(step.action);
  return step.reason == nullptr ? action : action + ": " + step.reason->text;
}

std::string percent(double share) { return number_text("%.3f%%", 100 * share); }

std::string target_of(const Conversion& conversion) {
  return halquant::Context(conversion.writer.device).chosen_target();
}

// The many biases, norms and scales only count in the summary.
bool is_listed(const Step& step) {
  return step.source->stored.entry->shape.size() >= 2 && step.action != Action::kDrop;
}

void print_errors(const Conversion& conversion, const Outcome& outcome) {
  std::vector<Row> rows = {{"tensor", "dtype", "shape", "RMS error"}};
  for (size_t i = 0; i < conversion.steps.size(); i++) {
    const Step& step = conversion.steps[i];
    const Entry& entry = *step.source->stored.entry;
    if (!is_listed(step)) continue;
    rows.push_back({entry.name, entry.dtype, shape_text(entry.shape),
                    step.action == Action::kKeep ? result_text(step) : percent(outcome.errors[i])});
  }
  print_table(rows, "llrl");
}

// Tensors that differ only in the number of their layer or expert share a line.
void print_plan(const Conversion& conversion) {
  std::map<Row, std::pair<size_t, const Entry*>> groups;
  for (const Step& step : conversion.steps) {
    const Entry& entry = *step.source->stored.entry;
    if (!is_listed(step)) continue;
    auto& [count, member] = groups[{with_numbers_starred(entry.name), entry.dtype,
                                    shape_text(entry.shape), result_text(step)}];
    count++;
    member = &entry;
  }
  std::vector<Row> rows = {{"tensors", "count", "dtype", "shape", "result"}};
  for (const auto& [row, group] : groups) {
    const auto& [count, member] = group;
    rows.push_back({count == 1 ? member->name : row[0], to_string(count), row[1], row[2], row[3]});
  }
  print_table(rows, "lrlrl");
}

void print_files(const Outcome& outcome) {
  std::vector<Row> rows = {{"file", "input", "output", "result"}};
  for (const FileResult& file : outcome.files) {
    rows.push_back(
        {file.name, size_text(file.input_bytes), size_text(file.output_bytes), action_name(file)});
  }
  std::puts("");
  print_table(rows, "lrrl");
}

void print_other_files(const Outcome& outcome, const Request& request) {
  const auto print = [](const char* lead, const std::string& text) {
    std::printf("%s: %s\n", lead, printable(text).c_str());
  };
  for (const FileResult& file : outcome.files) {
    if (file.kind == FileResult::Kind::kCopy && !request.dry_run) print("Copied", file.name);
  }
  for (const auto& [name, target] : outcome.links_outside) {
    print("Followed a link out of the folder", name + " -> " + target.string());
  }
  for (const std::string& name : outcome.left_out) print("Left out", name);
  for (const std::string& name : outcome.removed) print("Removed from the output", name);
}

void print_text(const Conversion& conversion, const Quantization* quantization,
                const Request& request, const Outcome& outcome, double seconds) {
  if (outcome.errors.empty()) {
    print_plan(conversion);
  } else {
    print_errors(conversion, outcome);
  }
  if (request.dry_run) print_files(outcome);
  if (request.dry_run && quantization != nullptr) print_alternatives(*quantization);
  std::puts("");
  print_other_files(outcome, request);
  if (quantization != nullptr) print_quantization(*quantization, request);
  if (quantization != nullptr && !conversion.input.is_folder()) {
    std::puts(
        "No loader reads a file without its quantization_config, which --json gives. Converting "
        "the model's folder writes both.");
  }

  const auto count = [&](Action action) {
    return std::ranges::count(conversion.steps, action, &Step::action);
  };
  std::string text = "Tensors: " + to_string(count(Action::kConvert)) + " converted, " +
                     to_string(count(Action::kKeep)) + " kept.";
  if (!outcome.errors.empty()) {
    text += " Largest RMS error: " + percent(std::ranges::max(outcome.errors)) + ".";
  }
  std::puts(text.c_str());

  const Totals totals(outcome);
  const std::string before = size_text(totals.input_bytes);
  const std::string after = size_text(outcome.output_bytes());
  if (request.dry_run) {
    std::printf("%s would become %s. Nothing was written.\n", before.c_str(), after.c_str());
  } else {
    std::printf("%s became %s in %.2f s: %s on %s, with reading and writing.\n", before.c_str(),
                after.c_str(), seconds,
                rate_text(totals.input_bytes - totals.resumed_bytes, seconds).c_str(),
                target_of(conversion).c_str());
  }
}

void print_json(const Conversion& conversion, const Quantization* quantization,
                const Request& request, const Outcome& outcome, double seconds) {
  const Totals totals(outcome);
  const std::string target = target_of(conversion);
  JsonReport report(conversion.command);
  report.add("input", json::string(request.input.string()));
  report.add("output", request.output.empty() ? "null" : json::string(request.output.string()));
  report.add("dry_run", json::boolean(request.dry_run));
  report.add("target", json::string(target));
  report.add("seconds", json::number(seconds));
  report.add("input_bytes", to_string(totals.input_bytes));
  report.add("output_bytes", to_string(outcome.output_bytes()));
  add_quantization(report, quantization, request, conversion.input.is_folder());
  report.add_list("files", outcome.files.size(), [&](size_t i) -> json::Fields {
    const FileResult& file = outcome.files[i];
    return {{"name", json::string(file.name)},
            {"action", json::string(action_name(file))},
            {"input_bytes", to_string(file.input_bytes)},
            {"output_bytes", to_string(file.output_bytes)}};
  });
  report.add("left_out", json::strings(outcome.left_out));
  report.add_list("links_outside", outcome.links_outside.size(), [&](size_t i) -> json::Fields {
    const auto& [name, link_target] = outcome.links_outside[i];
    return {{"name", json::string(name)}, {"target", json::string(link_target.string())}};
  });
  report.add("removed", json::strings(outcome.removed));
  std::map<const void*, size_t> joins;
  report.add_list("tensors", conversion.steps.size(), [&](size_t i) -> json::Fields {
    const Step& step = conversion.steps[i];
    const void* joined = step.results.size() == 1 ? step.results[0].joined.get() : nullptr;
    const size_t join = joins.try_emplace(joined, i).first->second;
    const Entry& entry = *step.source->stored.entry;
    const bool measured = !outcome.errors.empty() && step.action == Action::kConvert;
    return {{"name", json::string(entry.name)},
            {"file", json::string(step.source->stored.shard->name)},
            {"dtype", json::string(entry.dtype)},
            {"shape", json::numbers(entry.shape)},
            {"action", json::string(action_name(step.action))},
            {"reason", step.reason == nullptr ? "null" : json::string(step.reason->id)},
            {"global_scale_of", joined == nullptr ? "null" : to_string(join)},
            {"relative_rms_error", measured ? json::number(outcome.errors[i]) : "null"}};
  });
  report.finish();
}

}  // namespace

void print_report(const Conversion& conversion, const Quantization* quantization,
                  const Request& request, const Outcome& outcome, double seconds) {
  (request.json ? print_json : print_text)(conversion, quantization, request, outcome, seconds);
}

}  // namespace cli
