// Small pipelines and programs for testing the Ascend back end.
#pragma once

#include <gmock/gmock.h>

#include <functional>
#include <stdexcept>
#include <string>

#include "lowering/ascend/passes.h"

namespace ascend_test {

inline const hq::gen::ascend::Chip& a2a3() { return hq::gen::ascend::chip_named("a2a3"); }
inline const hq::gen::ascend::Chip& a5() { return hq::gen::ascend::chip_named("a5"); }

inline Halide::Target lowering_target() {
  return Halide::Target("x86-64-linux-strict_float-large_buffers-no_asserts-no_bounds_query");
}

// What `step` was refused with, or "accepted".
inline std::string outcome(const std::function<void()>& step) {
  try {
    step();
    return "accepted";
  } catch (const std::runtime_error& error) {
    return error.what();
  }
}

// A kernel of the library, lowered to tiles and no further.
hq::gen::ascend::Program real_kernel(const std::string& generator,
                                     const Halide::GeneratorParamsMap& parameters);

// The passes between that and the verifier.
hq::gen::ascend::Program finished(hq::gen::ascend::Program program,
                                  const hq::gen::ascend::Chip& chip);

}  // namespace ascend_test
