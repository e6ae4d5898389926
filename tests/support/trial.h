// A case laid out in guarded memory, ready to run. TargetTest::check() covers the usual use; tests
// that must act between placing, running and comparing use a Trial themselves.
#pragma once

#include <halquant/halquant.h>

#include <memory>
#include <string>
#include <vector>

#include "tests/support/case.h"
#include "tests/support/guarded_tensor.h"

namespace support {

class Trial {
 public:
  Trial(const hq_context& base_context, const Case& test_case, Edge edge = Edge::kEnd);

  // Moves on to another case. Operands of unchanged layout keep their addresses, and an input that
  // is the very same array is not written again.
  void load(const Case& test_case);

  hq_status run();

  // The kernels of the latest run, in order.
  const std::vector<std::string>& kernels() const { return kernels_; }

  // After a run: the case and all that is wrong with its status or its outputs, or nothing.
  std::string faults() const;

  bool inputs_untouched() const;
  bool outputs_untouched() const;

  // The case, where it lies, and the kernels that ran.
  std::string description() const;

  // What run() passes, for a test to alter.
  hq_context context;
  Tensors tensors;
  Call call;

 private:
  static void observe(void* state, const char* target, const char* kernel);

  hq_device device_;
  Edge edge_;
  Case case_;
  std::vector<std::unique_ptr<GuardedTensor>> placed_;
  std::vector<std::string> kernels_;
  std::string call_faults_;
};

}  // namespace support
