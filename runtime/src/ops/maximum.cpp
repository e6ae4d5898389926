// The largest magnitude of a tensor or of rows: that of each piece, and then of those, until one
// piece is left.
#include "signatures/maximum.h"

#include "arguments.h"
#include "generators/schedules/grids.h"
#include "launch.h"
#include "ops/two_passes.h"

namespace hq {
namespace {

using kernels::Maximum;

hq_tensor in_long_rows(const hq_tensor& x) {
  if (is_empty(x) || x.rank == 0) return vector_in(x, 0, is_empty(x) ? 0 : 1);
  hq_tensor rows = with_dense_rows(x);
  join_rows({&rows});
  return rows;
}

// A contiguous tensor with an entry for each piece.
hq_tensor describe_maxima(const hq_tensor& rows) {
  Shape shape(rows);
  shape.from_end(0) = ceil_div(shape.from_end(0), kValuesPerMaximum);
  return contiguous(HQ_F32, rows.device, shape);
}

void run(const hq_context& context, const hq_tensor& rows, const hq_tensor& results,
         const hq_tensor* scale, Maximum arguments) {
  Grid grid(rows, kValuesPerMaximum, size_from_end(results, 0));
  arguments.x = grid.dense(rows);
  arguments.results = grid.per_block(results);
  if (scale != nullptr) arguments.scales = grid.per_block(*scale);
  grid.merge_rows(context.device.type);
  launch(context, grid, Maximum::Family::maximum, rows.dtype, HQ_F32, arguments);
}

Maximum arguments_for(const ScaleRule& rule, bool gives_global_scale) {
  return {.divides = rule.divides(),
          .power_of_two = rule.is_power_of_two(),
          .amax_floor = rule.amax_floor,
          .scale_max = rule.scale_max,
          .exponent_carry = 0,
          .gives_global_scale = gives_global_scale};
}

// Returns one piece with the largest magnitude of x.
hq_tensor reduce_to_one_piece(const hq_context& context, const hq_tensor& x,
                              const hq_tensor& workspace) {
  hq_tensor rows = in_long_rows(x);
  int64_t used = 0;
  for (hq_tensor maxima = describe_maxima(rows); count_of(maxima) > 1;
       maxima = describe_maxima(rows)) {
    const hq_tensor next = vector_in(workspace, used, count_of(maxima));
    maxima.data = next.data;
    run(context, rows, maxima, nullptr, arguments_for({}, false));
    rows = next;
    used += count_of(maxima);
  }
  return rows;
}

}  // namespace

int64_t partial_maxima(const hq_tensor& x) {
  int64_t total = 0;
  for (int64_t count = count_of(describe_maxima(in_long_rows(x))); count > 1;
       count = ceil_div(count, kValuesPerMaximum)) {
    total += count;
  }
  return total;
}

int64_t partial_maxima_of_rows(const hq_tensor& x) { return count_of(describe_maxima(x)); }

void measure_maximum(const hq_context& context, const hq_tensor& x, const hq_tensor& workspace,
                     const hq_tensor& maximum) {
  run(context, reduce_to_one_piece(context, x, workspace), maximum, nullptr,
      arguments_for({}, false));
}

void measure_row_scales(const hq_context& context, const hq_tensor& x, const ScaleRule& rule,
                        const hq_tensor& workspace, const hq_tensor& factors,
                        const hq_tensor& scales) {
  hq_tensor maxima = describe_maxima(x);
  maxima.data = workspace.data;
  run(context, x, maxima, nullptr, arguments_for({}, false));
  run(context, maxima, factors, &scales, arguments_for(rule, false));
}

void measure_scale(const hq_context& context, const hq_tensor& x, const ScaleRule& rule,
                   const hq_tensor& workspace, const hq_tensor& factor, const hq_tensor& scale) {
  run(context, reduce_to_one_piece(context, x, workspace), factor, &scale,
      arguments_for(rule, false));
}

}  // namespace hq

hq_status hq_global_scale_workspace(const hq_tensor* x, hq_tensor* workspace) {
  using namespace hq;
  return guarded(__func__, [&] {
    const hq_tensor values = read_description("x", x, kFloats);
    require("workspace", workspace) = contiguous(HQ_F32, values.device, {partial_maxima(values)});
  });
}

hq_status hq_global_scale(const hq_context* context, const hq_tensor* x,
                          const hq_tensor* global_scale, const hq_tensor* workspace) {
  using namespace hq;
  return guarded(__func__, [&] {
    Arguments arguments(context);
    arguments.input("x", x, kFloats, Layout::kRows);
    check_is_number("global_scale",
                    arguments.output("global_scale", global_scale, kF32Only, Layout::kAny));
    const hq_tensor scratch = arguments.workspace("workspace", workspace, partial_maxima(*x));
    const hq_context checked = arguments.finish();
    run(checked, reduce_to_one_piece(checked, *x, scratch), *global_scale, nullptr,
        arguments_for({}, true));
  });
}
