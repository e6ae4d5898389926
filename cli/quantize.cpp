#include <halquant/halquant.hpp>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <map>

#include "cli/commands.h"
#include "cli/converter.h"
#include "cli/interrupt.h"
#include "cli/plan.h"
#include "cli/target.h"
#include "cli/text.h"

namespace cli {
namespace {

using safetensors::Entry;
using safetensors::Header;
using Plan = std::vector<PlannedTensor>;

Plan checked_plan(const InputFile& input, const Header& header) {
  if (const Entry* tensor = find_quantized(header.tensors)) {
    throw input.failure(
        "is already quantized: it holds " + quote(tensor->name) + ", of dtype " + tensor->dtype,
        ExitCode::kNotConvertible);
  }
  Plan plan = plan_conversion(header.tensors);
  if (std::ranges::none_of(plan, &PlannedTensor::converted)) {
    throw input.failure(
        "has nothing to convert: none of its " + std::to_string(plan.size()) +
            " tensors is a linear layer's 2-D .weight in f32, f16 or bf16 (embeddings, output "
            "heads, router gates, vision towers and Conv1D layers stay as they are)",
        ExitCode::kNotConvertible);
  }
  return plan;
}

std::vector<Entry> output_tensors(const Plan& plan) {
  std::vector<Entry> tensors;
  for (const PlannedTensor& tensor : plan) {
    const Entry& source = tensor.source;
    if (tensor.converted()) {
      tensors.push_back({source.name, "F8_E4M3", source.shape});
      tensors.push_back({scales_name(source.name),
                         "F32",
                         {blocks_along(source.shape[0]), blocks_along(source.shape[1])}});
    } else {
      tensors.push_back(source);
    }
  }
  return tensors;
}

// A line for each matrix. The many biases and norms only count in the summary.
class Report {
 public:
  explicit Report(const Plan& plan) {
    constexpr size_t kWidest = 72;
    for (const PlannedTensor& tensor : plan) {
      if (!is_listed(tensor)) continue;
      const size_t width = std::min(printable(tensor.source.name).size(), kWidest);
      name_width_ = std::max(name_width_, static_cast<int>(width));
    }
    std::printf("%-*s  %-5s %12s  %s\n", name_width_, "tensor", "dtype", "shape", "RMS error");
  }

  void add_converted(const PlannedTensor& tensor, double error) {
    converted_++;
    worst_error_ = std::max(worst_error_, error);
    start_line(tensor.source);
    std::printf("%.3f%%\n", 100 * error);
  }

  void add_kept(const PlannedTensor& tensor) {
    kept_++;
    if (!is_listed(tensor)) return;
    start_line(tensor.source);
    std::printf("kept: %s\n", std::string(tensor.kept_because).c_str());
  }

  void finish(uint64_t input_bytes, uint64_t output_bytes, const std::string& target) const {
    const double seconds = std::chrono::duration<double>(Clock::now() - start_).count();
    const double input_megabytes = static_cast<double>(input_bytes) / 1e6;
    std::printf("\nTensors: %zu converted, %zu kept. Largest RMS error: %.3f%%.\n", converted_,
                kept_, 100 * worst_error_);
    std::printf("%.1f MB became %.1f MB in %.2f s: %.0f MB/s on %s, with reading and writing.\n",
                input_megabytes, static_cast<double>(output_bytes) / 1e6, seconds,
                input_megabytes / seconds, target.c_str());
  }

 private:
  using Clock = std::chrono::steady_clock;

  static bool is_listed(const PlannedTensor& tensor) { return tensor.source.shape.size() >= 2; }

  void start_line(const Entry& tensor) const {
    std::printf("%-*s  %-5s %12s  ", name_width_, printable(tensor.name).c_str(),
                tensor.dtype.c_str(), shape_text(tensor.shape).c_str());
  }

  Clock::time_point start_ = Clock::now();
  int name_width_ = 6;
  size_t converted_ = 0;
  size_t kept_ = 0;
  double worst_error_ = 0;
};

}  // namespace

void run_quantize(const QuantizeRequest& request) {
  const hq_device device = chosen_device();
  const InputFile input(request.input);
  if (std::error_code absent; std::filesystem::equivalent(request.input, request.output, absent)) {
    throw Failure(ExitCode::kOutputFailed,
                  request.output.string() + ": is the input, which is never written to");
  }
  const Header source = safetensors::read_header(input);
  const Plan plan = checked_plan(input, source);

  defer_signals();
  OutputFile output(request.output, request.overwrite ? IfExists::kReplace : IfExists::kFail);
  const Header result = safetensors::write_header(output, {source.metadata, output_tensors(plan)});
  std::map<std::string, const Entry*> placed;
  for (const Entry& tensor : result.tensors) placed[tensor.name] = &tensor;

  Converter converter(input, output, device);
  Report report(plan);
  for (const PlannedTensor& tensor : plan) {
    const Entry& destination = *placed.at(tensor.source.name);
    if (tensor.converted()) {
      const Entry& scales = *placed.at(scales_name(tensor.source.name));
      report.add_converted(tensor, converter.quantize(tensor.source, destination, scales));
    } else {
      converter.copy(tensor.source, destination);
      report.add_kept(tensor);
    }
  }
  output.commit();
  const Entry& last = result.tensors.back();
  report.finish(input.size(), last.offset + last.bytes, halquant::Context(device).chosen_target());
}

}  // namespace cli
