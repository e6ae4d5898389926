#include "bench/program/trials.h"

#include <algorithm>
#include <stdexcept>

#include "bench/program/workload_list.h"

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

std::vector<Shape> small_shapes() {
  std::vector<Shape> shapes;
  for (const int64_t rows : {1, 136, 259}) {
    for (const int64_t columns : {7, 16, 32, 48, 64, 100, 128, 256, 1001, 1024, 4100, 7168}) {
      shapes.push_back({rows, columns});
    }
  }
  return shapes;
}

bool has_e4m3(const harness::Arguments& arguments) {
  return arguments.inputs[0].tensor.dtype == HQ_E4M3 ||
         std::ranges::count(arguments.outputs, HQ_E4M3, &halquant::Tensor::dtype) > 0;
}

}  // namespace

Trials::Trials(harness::Runner& runner) : runner_(runner) {
  for (const Shape shape : large_shapes(runner.device().type)) {
    for (auto& [kernel, reaching] : survey(shape)) {
      Workloads& known = workloads_[kernel];
      if (known.usual.empty()) {
        reaching.resize(std::min(reaching.size(), kMostUsualOperators));
        // A GPU gets through a few megabytes in little more than one thread's time.
        if (runner.device().type == HQ_CUDA) {
          reaching.insert(reaching.begin() + 1, reaching[0])->shape.rows /= kMidSizeDivisor;
        }
        known.usual = reaching;
      } else {
        known.others.push_back(reaching[0]);
      }
    }
  }
  for (const Shape shape : small_shapes()) {
    for (const auto& [kernel, reaching] : survey(shape)) {
      if (!workloads_.contains(kernel)) continue;
      std::vector<Workload>& small = workloads_[kernel].small;
      small.push_back(reaching[small.size() % reaching.size()]);
    }
  }
}

std::map<std::string, std::vector<Workload>> Trials::survey(Shape shape) {
  std::map<std::string, std::vector<Workload>> found;
  for (const hq_dtype dtype : {HQ_BF16, HQ_F16, HQ_F32}) {
    for (Workload workload : harness::every_operator(dtype, shape)) {
      const bool has_format = has_e4m3(workload.describe(runner_.device()));
      for (const hq_dtype format : {HQ_E4M3, HQ_E5M2, HQ_HIF8, HQ_INT8}) {
        workload.format = format;
        try {
          found[kernels_of(runner_, workload).at(0)].push_back(workload);
        } catch (const halquant::Error& error) {
          // Not every operator takes every format.
          if (format == HQ_E4M3) throw;
        }
        if (!has_format) break;
      }
    }
  }
  return found;
}

std::vector<std::string> Trials::kernels() const {
  std::vector<std::string> names;
  names.reserve(workloads_.size());
  for (const auto& [name, workloads] : workloads_) names.push_back(name);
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
