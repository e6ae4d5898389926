// PyTorch's OpenMP threads, which spin for a while after each operator: a second pool would compete
// with them for the cores.
#pragma once

#include <halquant/halquant.h>

namespace halquant::python {

// Makes `context.threads` of them its executor, unless there are none or a fork has lost them.
void use_openmp_threads(hq_context& context);

// GNU's runtime does not notice a fork, and in the child waits for threads that are not there. This
// ends the calling thread's team, so that parent and child each start another when they need it.
void release_openmp_threads();

}  // namespace halquant::python
