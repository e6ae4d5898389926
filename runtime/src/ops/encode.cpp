#include "signatures/encode.h"

#include "arguments.h"
#include "launch.h"
#include "ops/two_passes.h"

void hq::run_encode(const hq_context& context, const hq_tensor& x, const Factor& factor,
                    const hq_tensor& codes) {
  // An empty tensor still has its factor copied, as by one empty block.
  const bool only_copies = is_empty(x) && factor.factor_copy != nullptr;
  hq_tensor from = only_copies ? vector_in(x, 0, 0) : with_dense_rows(x);
  hq_tensor to = only_copies ? vector_in(codes, 0, 0) : with_dense_rows(codes);
  if (!factor.is_per_row) join_rows({&from, &to});
  Grid grid = only_copies ? Grid(from, 0, 1) : Grid::for_map(from);
  const kernels::Encode arguments{
      .divides = factor.divides,
      .x = grid.dense(from),
      .factor = factor.is_per_row ? grid.per_block(*factor.factor) : grid.shared(factor.factor),
      .factor_copy = grid.shared(factor.factor_copy),
      .codes = grid.dense(to)};
  grid.merge_map();
  launch(context, grid, kernels::Encode::Family::encode, x.dtype, codes.dtype, arguments);
}

hq_status hq_encode(const hq_context* context, const hq_tensor* x, const hq_tensor* codes) {
  using namespace hq;
  return guarded(__func__, [&] {
    Arguments arguments(context);
    arguments.input("x", x, kFloats, Layout::kRows);
    check_shape("codes", arguments.output("codes", codes, kByteCodes, Layout::kRows), Shape(*x));
    run_encode(arguments.finish(), *x, {}, *codes);
  });
}
