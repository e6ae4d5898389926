// Conversions between Python's numbers and float32 that ignore the thread's rounding mode and
// flush-to-zero setting, as the runtime does.
#pragma once

#include <nanobind/nanobind.h>

#include "runtime/src/cpu/float_mode.h"

namespace halquant::python {

// Volatile keeps the conversion between the changes of mode.
inline float single(double value) {
  const hq::cpu::DefaultFloatMode mode;
  const volatile double wide = value;
  const volatile auto narrow = static_cast<float>(wide);
  return narrow;
}

// float(number). NumPy widens a float32 scalar in the thread's mode.
inline nanobind::object to_float(nanobind::handle number) {
  const hq::cpu::DefaultFloatMode mode;
  return nanobind::float_(number);
}

}  // namespace halquant::python
