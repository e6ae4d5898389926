#pragma once

#include <halquant/halquant.h>

#include <functional>

#include "tests/support/case.h"

namespace support {

// Calls an operator's `_outputs` function, given its first input and where to put each output.
using Describe = std::function<hq_status(const hq_tensor* input, Tensors& outputs)>;

// Expects the descriptions to be the case's outputs, with no memory yet.
void expect_outputs_described(const Case& test_case, hq_device device, const Describe& describe);

}  // namespace support
