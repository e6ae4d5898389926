// Each bound function is also the kernel of the PyTorch operator of its name, so its arguments are
// those of the schema in halquant/ops.py.
#pragma once

#include <nanobind/nanobind.h>

namespace halquant::python {

void bind_codes(nanobind::module_& module);
void bind_producers(nanobind::module_& module);
void bind_fake_quantization(nanobind::module_& module);

// Lets None through to every argument, so that Call can refuse it by name.
template <typename Result, typename... Arguments>
void bind(nanobind::module_& module, const char* name, Result (*function)(Arguments...)) {
  module.def(name, function, (static_cast<void>(sizeof(Arguments)), nanobind::arg().none())...);
}

}  // namespace halquant::python
