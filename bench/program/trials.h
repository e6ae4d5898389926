// What the tuner does with a kernel's candidates: it checks their bytes, and races them.
#pragma once

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "bench/harness/runner.h"
#include "bench/program/substitutes.h"

namespace bench {

class Trials {
 public:
  // Finds the workloads of each kernel, by rehearsing every operator on a range of shapes.
  explicit Trials(harness::Runner& runner);

  // Those that both a large workload and a small one reach.
  std::vector<std::string> kernels() const;

  // The first workload on which the candidate's bytes differ from the built-in kernel's, or "".
  std::string first_difference(const Substitute& candidate);

  // A quick race is on the kernel's usual shape. A thorough one is longer, and on its other shapes
  // too.
  std::vector<std::pair<std::string, harness::Measurement>> race(
      const std::vector<Substitute>& candidates, bool thorough);

 private:
  struct Workloads {
    std::vector<harness::Workload> usual;   // Some operators on the first shape that reaches it.
    std::vector<harness::Workload> others;  // One on each further shape.
    std::vector<harness::Workload> small;   // The same, around the edges of vectors and tiles.
  };

  // For each kernel, the workloads of one shape that run it.
  using Reaching = std::map<std::string, std::vector<harness::Workload>>;

  struct Survey {
    Reaching first;  // As the first kernel of a call that has no counts.
    Reaching anywhere;
  };

  Survey survey(harness::Shape shape, bool with_wide);
  void add_unreached(const Reaching& found);
  void add_large(const std::string& kernel, std::vector<harness::Workload> reaching);
  const Workloads& workloads_of(const Substitute& candidate) const;

  harness::Runner& runner_;
  std::map<std::string, Workloads> workloads_;
};

}  // namespace bench
