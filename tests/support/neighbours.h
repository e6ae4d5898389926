// Another library's kernels on both sides of a call, which make the most of programmatic dependent
// launch. They need compute capability 9.0.
#pragma once

#include <array>
#include <set>
#include <string>

#include "tests/support/case.h"
#include "tests/support/cuda_graphs.h"

namespace support {

class Neighbours {
 public:
  enum class Launches { kPlain, kInAGraph };

  // The calls run with this context, on a stream of its own.
  explicit Neighbours(const hq_context& context);

  // The two cases are one call on contiguous operands with other values, and take turns. In each
  // round a producer lets its dependents start, idles, and only then writes every input and poisons
  // every output. The call follows, and then a dependent consumer copies the operands away.
  // Returns those that differ from a run with a pause between all kernels, or nothing.
  std::string races(const std::array<Case, 2>& turns, Launches launches,
                    uint32_t idle_microseconds = 200);

  // Enqueues a dependent kernel that copies without waiting, as a faulty one of ours would.
  void copy_too_early(void* to, const void* from, size_t bytes) const;

  // All that races() has run.
  const std::set<std::string>& kernels() const { return kernels_; }

 private:
  struct Manner {
    bool is_dependent = false;
    bool waits = false;
    uint32_t idle_microseconds = 0;
  };

  void copy(void* to, const void* from, size_t bytes, Manner manner) const;
  void call_with_pauses(const Call& call, const Tensors& tensors);

  hq_context context_;
  Handle stream_;
  Handle module_;
  void* kernel_ = nullptr;
  std::set<std::string> kernels_;
};

}  // namespace support
