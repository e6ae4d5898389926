// Reads what tests/goldens/make_goldens.py writes. It is looked for in $HALQUANT_GOLDENS if that is
// set, else in tests/goldens under the working directory or beside the build directory.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "tests/support/autograd.h"
#include "tests/support/case.h"

namespace support {

struct Golden {
  std::map<std::string, Array> tensors;     // inputs and outputs, as PyTorch had them
  std::map<std::string, Array> before;      // what is updated in place
  std::map<std::string, Array> yardsticks;  // for an upstream suite's rule
  std::function<Autograd()> autograd;       // for QAT: our model of the yardsticks
  Case test_case;                           // the same call, answered by the reference
};

std::vector<Golden> read_goldens();
uint64_t read_digest(const std::string& name);

}  // namespace support
