// hq_quantize_swiglu()
#include "signatures/swiglu.h"

#include <bit>

#include "ops/produced.h"

namespace hq {
namespace {

using kernels::Swiglu;
using enum Swiglu::Family;

constexpr Families<Swiglu> kFamilies{swiglu, swiglu_tensor, swiglu_rows, swiglu_blocks,
                                     swiglu_segments};

Swiglu read_options(const hq_quantize_swiglu_options* given) {
  const auto options =
      read_sized<hq_quantize_swiglu_options>("swiglu", given, HQ_QUANTIZE_SWIGLU_OPTIONS_INIT, 16);
  Swiglu arguments{};
  arguments.has_limit = read_flag("swiglu.has_limit", options.has_limit);
  arguments.limit = options.limit;
  // By its bits, because a caller's flush-to-zero mode would hide a subnormal.
  const auto bits = std::bit_cast<uint32_t>(options.limit);
  if (arguments.has_limit ? bits == 0 || bits > 0x7F800000 : bits != 0) {
    fail(HQ_ERROR_VALUE, "swiglu.limit is ", options.limit, "; it must be ",
         arguments.has_limit ? "positive" : "0 unless swiglu.has_limit is 1");
  }
  return arguments;
}

// The first half of each row, whose shape the result has too.
hq_tensor gates_of(const hq_tensor& x, const Format& format) {
  check_rank("x", x, 1);
  const bool has_pairs = info(format.codes).numbers_per_element() > 1;
  if (size_from_end(x, 0) % (has_pairs ? 4 : 2) != 0) {
    fail(HQ_ERROR_VALUE, "x has shape ", Shape(x), "; its last size must be ",
         has_pairs ? text("a multiple of 4 for ", format.name, ", since a byte holds two codes and")
                   : "even, since",
         " a row holds gates and as many ups");
  }
  hq_tensor gates = x;
  gates.sizes[x.rank - 1] /= 2;
  return gates;
}

hq_tensor describe_gates(const hq_tensor* x, const QuantizeCall& call) {
  return gates_of(read_description("x", x, kFloats), call.job().blocking.format);
}

}  // namespace
}  // namespace hq

hq_status hq_quantize_swiglu_outputs(const hq_tensor* x, const hq_quantize_options* options,
                                     hq_tensor* codes, hq_tensor* scales) {
  return hq::guarded(__func__, [&] {
    const hq::QuantizeCall call(options);
    call.describe(hq::describe_gates(x, call), codes, scales);
  });
}

hq_status hq_quantize_swiglu_workspace(const hq_tensor* x, const hq_quantize_options* options,
                                       hq_tensor* workspace) {
  using namespace hq;
  return guarded(__func__, [&] {
    const QuantizeCall call(options);
    const Produced produced(call, describe_gates(x, call), nullptr);
    require("workspace", workspace) = contiguous(HQ_F32, x->device, {produced.workspace_size()});
  });
}

hq_status hq_quantize_swiglu(const hq_context* context, const hq_tensor* x,
                             const hq_quantize_swiglu_options* swiglu,
                             const hq_quantize_options* options, const hq_tensor* codes,
                             const hq_tensor* scales) {
  return hq::guarded(__func__, [&] {
    const hq::Swiglu settings = hq::read_options(swiglu);
    hq::QuantizeCall call(options);
    hq::Arguments arguments(context);
    const hq_tensor gates = hq::gates_of(arguments.input("x", x, hq::kFloats, hq::Layout::kRows),
                                         call.job().blocking.format);
    call.read_tensors(arguments, gates, codes, scales);
    const hq::Produced produced(call, gates, nullptr);
    const hq_tensor workspace = call.read_workspace(arguments, produced.workspace_size());

    produced.run(arguments.finish(), workspace, hq::kFamilies, false, settings,
                 [&](hq::Grid& grid, hq::Swiglu& kernel) {
                   kernel.gates = grid.dense(gates);
                   kernel.ups = grid.dense(gates);
                   grid[kernel.ups].data += hq::size_from_end(gates, 0) * hq::element_bytes(gates);
                 });
  });
}
