// What autograd gives for the plain QAT formulas, step by step, and PyPTO's rule that judges by it.
// The goldens pin this to PyTorch's own autograd, which cannot be stored at full size.
#pragma once

#include <gtest/gtest.h>
#include <halquant/halquant.h>

#include "tests/support/static_cases.h"

namespace support {

struct Autograd {
  reference::QatOutputs truth;     // computed in float64, and kept as f32
  reference::QatOutputs baseline;  // computed in float32, and narrowed
};

// By channel or by tensor, as the count of scales says.
Autograd autograd(const QatInputs& in, const SymmetricOptions& options);
Autograd autograd(const QatInputs& in, const AsymmetricOptions& options);

// The member that an operand of this name holds.
const Array& output_named(const reference::QatOutputs& outputs, const std::string& name);

testing::AssertionResult passes_pypto_rule(const Array& ours, const Array& truth,
                                           const Array& baseline);

}  // namespace support
