// The side of halquant_bench that the scripts talk to; bench/server.py is the other.
#pragma once

#include "bench/program/benchmarks.h"

namespace bench {

// Answers each line of JSON on standard input with one on standard output, until the input ends.
void serve(Benchmarks& benchmarks);

}  // namespace bench
