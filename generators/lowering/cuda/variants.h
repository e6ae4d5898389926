// The lines of a kernel that runtime/src/cuda/variants.h may switch on. Each passes through Halide
// and LLVM as a call.
#pragma once

#include <Halide.h>

#include <string>

namespace hq::gen {

// Has every thread wait until the kernel before this one has ended, and then let the next one
// start. It works out its first addresses before that.
Halide::Internal::Stmt wait_for_earlier_kernel(const Halide::Internal::Stmt& kernel);

// With counts, starts the kernel again as the thread block that lies one grid further down.
Halide::Internal::Stmt go_to_next_task();

// Turns those calls into comments.
void write_variants(std::string& ptx);

}  // namespace hq::gen
