#include "bench/program/substitutes.h"

#include <dlfcn.h>

#include <algorithm>
#include <stdexcept>
#include <string_view>
#include <utility>

#define HQ_UNTUNED(target, name, function) extern "C" int function(void**);
#include "kernels.inc"

namespace bench {
namespace {

using Function = int (*)(void**);

struct Untuned {
  std::string_view target;
  std::string_view kernel;
  Function function;
};

// Only the key, the name, the tasks and the function of a kernel matter once it has been chosen.
Substitute make(const std::string& name, int tasks_per_thread, Function function) {
  const auto kernels = hq::all_kernels();
  const auto like = std::ranges::find(kernels, name, &hq::Kernel::name);
  if (like == kernels.end()) throw std::invalid_argument("no kernel is named " + name);
  const auto kernel = std::make_shared<hq::Kernel>();
  kernel->key = like->key;
  kernel->name = like->name;
  kernel->tasks_per_thread = tasks_per_thread;
  kernel->function = function;
  return kernel;
}

}  // namespace

Substitute load_candidate(const std::string& kernel, const std::string& library,
                          int tasks_per_thread) {
  void* handle = dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* function = handle == nullptr ? nullptr : dlsym(handle, "candidate_argv");
  if (function == nullptr) throw std::runtime_error(dlerror());
  return make(kernel, tasks_per_thread, reinterpret_cast<Function>(function));
}

std::vector<Substitute> untuned(const std::string& target,
                                const std::vector<std::string>& kernels) {
  static const std::vector<Untuned> all{
#define HQ_UNTUNED(target, name, function) {#target, name, function},
#include "kernels.inc"
  };
  std::vector<Substitute> found;
  for (const Untuned& row : all) {
    if (row.target == target && std::ranges::count(kernels, row.kernel) > 0) {
      found.push_back(make(std::string(row.kernel), 0, row.function));
    }
  }
  return found;
}

Substitution::Substitution(Rule rule) : rule_(std::move(rule)) {
  current_ = this;
  hq::substitute_kernel = [](const hq::Kernel* chosen) { return current_->rule_(chosen); };
}

Substitution::~Substitution() { hq::substitute_kernel = nullptr; }

void Substitution::use(const std::vector<Substitute>& substitutes) {
  rule_ = [substitutes](const hq::Kernel* chosen) {
    for (const Substitute& substitute : substitutes) {
      if (std::string_view(substitute->name) == chosen->name) return substitute.get();
    }
    return chosen;
  };
}

std::vector<std::string> kernels_of(harness::Runner& runner, const harness::Workload& workload) {
  // The runtime may choose a kernel only to check a call, and may run one on several pieces.
  static const char* chosen_last = nullptr;
  static std::vector<std::string> names;
  hq::Kernel idle{};
  idle.function = [](void**) {
    if (const char* name = std::exchange(chosen_last, nullptr)) names.emplace_back(name);
    return 0;
  };
  const Substitution listening([&idle](const hq::Kernel* chosen) {
    idle.key = chosen->key;
    idle.name = chosen_last = chosen->name;
    return &idle;
  });
  names.clear();
  runner.rehearse(workload);
  return names;
}

}  // namespace bench
