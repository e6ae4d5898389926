#include "arguments.h"
#include "launch.h"

hq_status hq_encode(const hq_context* context, const hq_tensor* x, const hq_tensor* codes) {
  using namespace hq;
  return guarded(__func__, [&] {
    Arguments arguments(context);
    arguments.input("x", x, kFloats, Layout::kRows);
    check_shape("codes", arguments.output("codes", codes, kFormats, Layout::kRows), Shape(*x));

    hq_tensor from = with_dense_rows(*x);
    hq_tensor to = with_dense_rows(*codes);
    join_rows({&from, &to});
    Grid grid = Grid::for_map(from);
    grid.add_dense(from);
    grid.add_dense(to);
    grid.merge_map();
    launch(arguments.finish(), {Family::encode, x->dtype, codes->dtype}, grid, {});
  });
}
