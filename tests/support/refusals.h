#pragma once

#include <gtest/gtest.h>
#include <halquant/halquant.h>

#include <string>

#include "tests/support/trial.h"

namespace support {

// Whether a call returned `expected`, with a message that has `argument` as a whole word.
testing::AssertionResult failed_with(hq_status status, hq_status expected,
                                     const std::string& argument);

// Runs the trial, and expects it to fail like that with no kernel run and nothing written.
void expect_refusal(Trial& trial, hq_status expected, const std::string& argument);

}  // namespace support
