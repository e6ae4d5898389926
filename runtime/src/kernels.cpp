#include "kernels.h"

#include <algorithm>
#include <vector>

#include "generators/schedules/grids.h"
#include "lazy.h"
#include "status.h"
#include "tensor.h"

#define HQ_KERNEL(target, family, input, output, max_width, aligned, tasks, name, function) \
  extern "C" int function(void**);
#include "kernels.inc"

namespace hq {
namespace {

constinit const Kernel kKernels[] = {
#define HQ_KERNEL(target, family, input, output, max_width, aligned, tasks, name, function) \
  {{TargetId::target, Family::family, input, output}, max_width, aligned, tasks, name, function},
#include "kernels.inc"
};

const KernelKey& key_of(const Kernel* kernel) { return kernel->key; }

std::vector<const Kernel*> sorted_kernels() {
  std::vector<const Kernel*> sorted;
  for (const Kernel& kernel : kKernels) sorted.push_back(&kernel);
  std::ranges::stable_sort(sorted, {}, key_of);
  return sorted;
}

auto kernels_for(const KernelKey& key) {
  static constinit Lazy<const std::vector<const Kernel*>> index;
  return std::ranges::equal_range(index.get(sorted_kernels), key, {}, key_of);
}

}  // namespace

const Kernel* (*substitute_kernel)(const Kernel* chosen) = nullptr;

std::span<const Kernel> all_kernels() { return kKernels; }

bool has_kernel(const KernelKey& key) { return !kernels_for(key).empty(); }

const Kernel& choose_kernel(const KernelKey& key, int64_t width, bool aligned, Prefer prefer) {
  const Kernel* chosen = nullptr;
  for (const Kernel* kernel : kernels_for(key)) {
    if ((kernel->max_width == 0 || width <= kernel->max_width) &&
        (aligned || !kernel->needs_alignment)) {
      chosen = kernel;
      if (prefer == Prefer::kNarrowest || kernel->max_width > kWidestFixedClass) break;
    }
  }
  if (chosen == nullptr) {
    fail(HQ_ERROR_UNSUPPORTED, "this target has no kernel from ", DTypeName{key.input}, " to ",
         DTypeName{key.output}, " for blocks of ", width, " elements");
  }
  return substitute_kernel == nullptr ? *chosen : *substitute_kernel(chosen);
}

}  // namespace hq
