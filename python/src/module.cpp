#include <halquant/halquant.h>

#include "openmp.h"
#include "operators.h"
#include "single.h"
#include "tables.h"

NB_MODULE(_native, module) {
  // PyTorch's dispatcher keeps the functions until the process ends, which is no leak.
  nanobind::set_leak_warnings(false);
  module.attr("version") = hq_version();
  module.def("to_float", halquant::python::to_float);
  module.def("release_openmp_threads", halquant::python::release_openmp_threads,
             nanobind::call_guard<nanobind::gil_scoped_release>());
  halquant::python::bind_tables(module);
  halquant::python::bind_codes(module);
  halquant::python::bind_producers(module);
  halquant::python::bind_fake_quantization(module);
}
