#include <halquant/halquant.h>

#include "operators.h"

NB_MODULE(_native, module) {
  // PyTorch's dispatcher keeps the functions until the process ends, which is no leak.
  nanobind::set_leak_warnings(false);
  module.attr("version") = hq_version();
  halquant::python::bind_codes(module);
  halquant::python::bind_fake_quantization(module);
}
