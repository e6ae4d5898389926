#include "bench/program/trials.h"

#include <algorithm>
#include <set>
#include <stdexcept>

#include "bench/program/workload_list.h"
#include "runtime/src/formats.h"

namespace bench {
namespace {

using harness::Shape;
using harness::Workload;

constexpr size_t kMostUsualOperators = 3;
constexpr int64_t kMidSizeDivisor = 128;

std::vector<Shape> large_shapes(hq_device_type device) {
  const Shape usual = usual_shape(device);
  return {usual,        with_columns(usual, 32), with_columns(usual, 64), with_columns(usual, 128),
          {8191, 7164}, with_columns(usual, 124)};
}

// Where a kernel's size class ends, in the order of the widths; and a width beyond them all.
std::set<int64_t> class_widths() {
  std::set<int64_t> widths;
  for (const hq::Kernel& kernel : hq::all_kernels()) {
    if (kernel.max_width > 0) widths.insert(kernel.max_width);
  }
  widths.insert(2 * *widths.rbegin());
  return widths;
}

// The count of widths is a prime, so that each width meets several of the operators that alternate.
std::vector<Shape> small_shapes() {
  std::vector<Shape> shapes;
  for (const int64_t rows : {1, 136, 259}) {
    for (const int64_t columns : {7, 16, 32, 48, 64, 100, 128, 160, 256, 1001, 1024, 4100, 7168}) {
      shapes.push_back({rows, columns});
    }
  }
  // The wide classes, full and with ragged ends.
  for (const int64_t width : class_widths()) {
    if (width <= 1024) continue;
    shapes.insert(shapes.end(),
                  {{1, width}, {19, width - 1008}, {2, width - 1}, {19, width - 1004}});
  }
  return shapes;
}

// The workload, and the same with each other format that can stand in for e4m3.
std::vector<Workload> in_each_format(Workload workload, hq_device device) {
  const harness::Arguments call = workload.describe(device);
  const bool has_e4m3 = call.inputs[0].tensor.dtype == HQ_E4M3 ||
                        std::ranges::count(call.outputs, HQ_E4M3, &halquant::Tensor::dtype) > 0;
  if (!has_e4m3) return {workload};
  std::vector<Workload> all;
  for (const hq::Format& format : hq::kFormats) {
    workload.format = format.id;
    if (format.id == format.codes) all.push_back(workload);
  }
  return all;
}

// With no row in use, a call gives no bytes to check and no work to time.
bool is_idle(const Workload& workload, hq_device device) {
  const harness::Input last = workload.describe(device).inputs.back();
  return last.pattern == harness::Pattern::kCounts && last.count == 0;
}

}  // namespace

Trials::Trials(harness::Runner& runner) : runner_(runner) {
  std::vector<Survey> surveys;
  for (const Shape shape : large_shapes(runner.device().type)) {
    const bool short_rows = shape.columns <= hq::kTileSide;
    surveys.push_back(survey(shape, /*with_wide=*/!short_rows));
  }
  // A call's later kernels may take too little of its time to show a gain. So a kernel races where
  // it comes later only if it never comes first.
  for (const Survey& found : surveys) {
    for (const auto& [kernel, reaching] : found.first) add_large(kernel, reaching);
  }
  for (const Survey& found : surveys) add_unreached(found.anywhere);
  // A size class that none of those shapes falls into races on its widest rows.
  const Shape usual = usual_shape(runner.device().type);
  for (const int64_t width : class_widths()) {
    for (const int64_t columns : {width, width - 4}) {
      const Survey found = survey(with_columns(usual, columns), /*with_wide=*/true);
      add_unreached(found.first);
      add_unreached(found.anywhere);
    }
  }
  for (const Shape shape : small_shapes()) {
    for (const auto& [kernel, reaching] : survey(shape, /*with_wide=*/true).anywhere) {
      if (!workloads_.contains(kernel)) continue;
      std::vector<Workload>& small = workloads_[kernel].small;
      small.push_back(reaching[small.size() % reaching.size()]);
    }
  }
}

void Trials::add_unreached(const Reaching& found) {
  for (const auto& [kernel, reaching] : found) {
    if (!workloads_.contains(kernel)) add_large(kernel, reaching);
  }
}

void Trials::add_large(const std::string& kernel, std::vector<Workload> reaching) {
  Workloads& known = workloads_[kernel];
  if (!known.usual.empty()) return known.others.push_back(reaching[0]);
  reaching.resize(std::min(reaching.size(), kMostUsualOperators));
  // A GPU gets through a few megabytes in little more than one thread's time.
  if (runner_.device().type == HQ_CUDA) {
    reaching.insert(reaching.begin() + 1, reaching[0])->shape.rows /= kMidSizeDivisor;
  }
  known.usual = std::move(reaching);
}

Trials::Survey Trials::survey(Shape shape, bool with_wide) {
  Survey found;
  for (const hq_dtype dtype : {HQ_BF16, HQ_F16, HQ_F32}) {
    for (const Workload& plain : harness::every_operator(dtype, shape)) {
      if (plain.op->usage.wide && !with_wide) continue;
      if (is_idle(plain, runner_.device())) continue;
      for (const Workload& workload : in_each_format(plain, runner_.device())) {
        try {
          const std::vector<std::string> kernels = kernels_of(runner_, workload);
          if (!plain.op->usage.counted) found.first[kernels.at(0)].push_back(workload);
          for (const std::string& kernel : std::set(kernels.begin(), kernels.end())) {
            found.anywhere[kernel].push_back(workload);
          }
        } catch (const halquant::Error&) {
          // Not every operator takes every format.
          if (workload.format == HQ_E4M3) throw;
        }
      }
    }
  }
  return found;
}

std::vector<std::string> Trials::kernels() const {
  std::vector<std::string> names;
  names.reserve(workloads_.size());
  for (const auto& [name, workloads] : workloads_) {
    if (!workloads.small.empty()) names.push_back(name);
  }
  return names;
}

const Trials::Workloads& Trials::workloads_of(const Substitute& candidate) const {
  const auto found = workloads_.find(candidate->name);
  if (found == workloads_.end() || found->second.small.empty()) {
    throw std::invalid_argument(std::string("no workload reaches ") + candidate->name);
  }
  return found->second;
}

std::string Trials::first_difference(const Substitute& candidate) {
  Substitution substitution;
  for (const Workload& workload : workloads_of(candidate).small) {
    substitution.use({});
    const auto expected = runner_.outputs(workload);
    substitution.use({candidate});
    if (runner_.outputs(workload) != expected) return workload.name();
  }
  return "";
}

std::vector<std::pair<std::string, harness::Measurement>> Trials::race(
    const std::vector<Substitute>& candidates, bool thorough) {
  const Workloads& known = workloads_of(candidates.at(0));
  std::vector<Workload> workloads = known.usual;
  if (thorough) {
    workloads.insert(workloads.end(), known.others.begin(), known.others.end());
  } else if (workloads.size() > 2) {
    workloads.resize(2);
  }

  Substitution substitution;
  std::vector<harness::Variant> variants;
  variants.reserve(candidates.size());
  for (const Substitute& candidate : candidates) {
    variants.emplace_back([&] { substitution.use({candidate}); });
  }
  const harness::Effort effort{.seconds = 0, .rounds = thorough ? 9U : 3U};
  std::vector<std::pair<std::string, harness::Measurement>> results;
  results.reserve(workloads.size());
  for (const Workload& workload : workloads) {
    results.emplace_back(workload.name(), runner_.measure(workload, effort, variants));
  }
  return results;
}

}  // namespace bench
