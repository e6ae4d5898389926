// A block that fits in a tile takes one kernel. For a larger one the maxima come first, and the
// same kernel then takes them in place of its tile's.
#include "ops/transposing.h"

#include "launch.h"
#include "ops/two_passes.h"
#include "signatures/tile_maxima.h"

namespace hq {
namespace {

// Hands out the parts of a workspace. Without one, it only adds up their sizes.
class Parts {
 public:
  explicit Parts(const hq_tensor* workspace) : workspace_(workspace) {}

  // An entry for each column of each tile of `values`.
  hq_tensor for_columns_of(const hq_tensor& values) {
    Shape shape(values);
    shape.from_end(1) = ceil_div(shape.from_end(1), kTileSide);
    hq_tensor maxima = contiguous(HQ_F32, values.device, shape);
    if (workspace_ != nullptr) maxima.data = vector_in(*workspace_, used_, 0).data;
    used_ += round_up(count_of(maxima), 4);  // The next part is aligned too.
    return maxima;
  }

  int64_t used() const { return used_; }

 private:
  const hq_tensor* workspace_;
  int64_t used_ = 0;
};

// The maxima of rows are stored transposed, so that both kinds are then reduced down their columns.
void measure_tiles(const hq_context& context, const hq_tensor& values, const hq_tensor& of_columns,
                   const hq_tensor* of_rows) {
  Grid grid(values, kTileSide, ceil_div(size_from_end(values, 0), kTileSide));
  kernels::TileMaxima arguments{.x = grid.dense(values),
                                .column_maxima = grid.per_column(of_columns)};
  grid[arguments.column_maxima].counts_tiles = true;
  if (of_rows != nullptr) arguments.row_maxima = grid.per_block(transposed(*of_rows));
  grid.merge_tiles();
  launch(context, grid, kernels::TileMaxima::Family::tile_maxima, values.dtype, HQ_F32, arguments);
}

struct Maxima {
  hq_tensor of_columns;
  hq_tensor of_rows;
};

// With no context, nothing runs.
Maxima measure_lines(const hq_context* context, const hq_tensor& x, bool wants_rows, Parts& parts) {
  const auto reduced = [&](hq_tensor maxima) {
    while (size_from_end(maxima, 1) > 1) {
      const hq_tensor next = parts.for_columns_of(maxima);
      if (context != nullptr) measure_tiles(*context, maxima, next, nullptr);
      maxima = next;
    }
    return maxima;
  };
  const hq_tensor of_columns = parts.for_columns_of(x);
  const hq_tensor of_rows = wants_rows ? parts.for_columns_of(transposed(x)) : hq_tensor{};
  if (context != nullptr) measure_tiles(*context, x, of_columns, wants_rows ? &of_rows : nullptr);
  return {reduced(of_columns), wants_rows ? transposed(reduced(of_rows)) : of_rows};
}

// The one scale of a tensor, as a matrix.
void as_matrix(hq_tensor& scale) {
  void* data = scale.data;
  scale = contiguous(HQ_F32, scale.device, {1, 1});
  scale.data = data;
}

}  // namespace

int64_t transposing_workspace(const hq_tensor& x, hq_block block, bool wants_direct) {
  if (block == kWholeTensor) return partial_maxima(x) + 1;
  if (block != kWholeRow || is_empty(x)) return 0;
  Parts parts(nullptr);
  measure_lines(nullptr, x, wants_direct, parts);
  return parts.used();
}

void run_transposing(const hq_context& context, const hq_tensor& x, const Quantization& job,
                     const hq_tensor& workspace) {
  Quantization by_tiles = job;
  Maxima maxima{};
  if (job.blocking.block == kWholeTensor) {
    maxima.of_rows = vector_in(workspace, partial_maxima(x), 1);
    measure_maximum(context, x, workspace, maxima.of_rows);
    by_tiles.blocking.block = kTile;
    by_tiles.row_maxima = &maxima.of_rows;
    for (auto* outputs : {&by_tiles.direct, &by_tiles.transposed}) {
      if (*outputs) as_matrix((*outputs)->scales);
    }
  } else if (job.blocking.block == kWholeRow) {
    Parts parts(&workspace);
    maxima = measure_lines(&context, x, job.direct.has_value(), parts);
    by_tiles.blocking.block = k1x128;
    by_tiles.row_maxima = job.direct ? &maxima.of_rows : nullptr;
    by_tiles.column_maxima = &maxima.of_columns;
  }
  run_quantization(context, x, by_tiles);
}

}  // namespace hq
