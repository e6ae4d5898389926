// The last steps of lowering, which replace the markers.
#pragma once

#include <Halide.h>

#include <string>

namespace hq::gen {

Halide::Internal::Stmt lower_for_cpu(const Halide::Internal::Stmt& stmt,
                                     const Halide::Target& target);

// With an undefined `vectors_are_aligned` every vector is aligned to its size, and lies wholly
// inside or outside its tensor. Otherwise the kernel tests that condition and the edges as it runs.
Halide::Internal::Stmt lower_for_cuda(const Halide::Internal::Stmt& stmt,
                                      const Halide::Expr& vectors_are_aligned);

// Makes a lowered module ready for the runtime's launcher, and for GPUs of compute capability `sm`
// and later. Returns its PTX.
std::string finish_cuda_module(Halide::Module& module, int sm);

}  // namespace hq::gen
