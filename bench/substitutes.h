// Other kernels in the place of those that the runtime chooses.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "harness/runner.h"
#include "runtime/src/kernels.h"

namespace bench {

// Stands in for the kernel that has its name.
using Substitute = std::shared_ptr<const hq::Kernel>;

// From a shared library that holds one generated kernel, named `candidate`. It is never unloaded.
Substitute load_candidate(const std::string& kernel, const std::string& library,
                          int tasks_a_thread);

// Of those of `kernels` that the build has tuned, as they are with their default knobs.
std::vector<Substitute> untuned(const std::string& target, const std::vector<std::string>& kernels);

// While one lives, the substitutes that it was last given are in use.
class Substitution {
 public:
  Substitution();
  Substitution(const Substitution&) = delete;
  Substitution& operator=(const Substitution&) = delete;
  ~Substitution();

  void use(const std::vector<Substitute>& substitutes) { substitutes_ = substitutes; }

 private:
  static inline const Substitution* current_ = nullptr;
  std::vector<Substitute> substitutes_;
};

// The kernels that a workload would run, in order. None is run.
std::vector<std::string> kernels_of(harness::Runner& runner, const harness::Workload& workload);

}  // namespace bench
