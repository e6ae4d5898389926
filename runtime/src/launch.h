// Chooses a generated kernel, and runs it over a grid.
#pragma once

#include <halquant/halquant.h>

#include "grid.h"
#include "kernels.h"
#include "piece.h"

namespace hq {

// One of the structs in signatures/, without its type.
struct KernelCall {
  Family family;
  hq_dtype input;
  hq_dtype output;
  const void* arguments;
  void (*run)(const void* arguments, const Kernel& kernel, const Piece& piece);
};

void launch(const hq_context& context, const Grid& grid, const KernelCall& call);

// A context under which launch() refuses what it would, and runs nothing.
hq_context rehearsal(hq_context context);

template <typename Signature>
void launch(const hq_context& context, const Grid& grid, typename Signature::Family family,
            hq_dtype input, hq_dtype output, const Signature& arguments) {
  launch(context, grid,
         {static_cast<Family>(family), input, output, &arguments,
          [](const void* given, const Kernel& kernel, const Piece& piece) {
            static_cast<const Signature*>(given)->call(kernel, piece);
          }});
}

}  // namespace hq
