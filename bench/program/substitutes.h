// Other kernels in the place of those that the runtime chooses.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "bench/harness/runner.h"
#include "runtime/src/kernels.h"

namespace bench {

// Stands in for the kernel that has its name.
using Substitute = std::shared_ptr<const hq::Kernel>;

// From a shared library that holds one generated kernel, named `candidate`. It is never unloaded.
Substitute load_candidate(const std::string& kernel, const std::string& library,
                          int tasks_per_thread);

// Of those of `kernels` that the build has tuned, as they are with their default knobs.
std::vector<Substitute> untuned(const std::string& target, const std::vector<std::string>& kernels);

// While one lives, it decides what runs in the place of each kernel that the runtime chooses.
class Substitution {
 public:
  using Rule = std::function<const hq::Kernel*(const hq::Kernel* chosen)>;

  explicit Substitution(Rule rule = std::identity());
  Substitution(const Substitution&) = delete;
  Substitution& operator=(const Substitution&) = delete;
  ~Substitution();

  // From now on these run, each for the kernel of its name.
  void use(const std::vector<Substitute>& substitutes);

 private:
  static inline const Substitution* current_ = nullptr;
  Rule rule_;
};

// The kernels that a workload would run, in order. None is run.
std::vector<std::string> kernels_of(harness::Runner& runner, const harness::Workload& workload);

}  // namespace bench
