#include "ops/produced.h"

namespace hq {
namespace {

// generators/manifest.cmake has the kernels for these.
Epilogue choose_epilogue(const QuantizeCall& call, hq_dtype dtype) {
  const hq_format format = call.job().blocking.format.id;
  const hq_block block = call.job().blocking.block;
  if (dtype == HQ_F32) return Epilogue::kValues;
  if (format == HQ_MXFP8 || format == HQ_NVFP4) return Epilogue::kSegments;
  if (block == kWholeRow && (format == HQ_E4M3 || format == HQ_INT8)) return Epilogue::kRows;
  if (format != HQ_E4M3) return Epilogue::kValues;
  if (block == k1x128) return Epilogue::kBlocks;
  return call.given_scale() != nullptr ? Epilogue::kGivenScale : Epilogue::kValues;
}

}  // namespace

Produced::Produced(const QuantizeCall& call, const hq_tensor& values, const hq_tensor* y)
    : call_(call),
      epilogue_(choose_epilogue(call, values.dtype)),
      has_y_(y != nullptr),
      values_(has_y_ ? *y : contiguous(values.dtype, values.device, Shape(values))) {}

int64_t Produced::room_for_values() const {
  if (is_fused() || has_y_ || is_empty(values_)) return 0;
  return ceil_div(count_of(values_), 4 / element_bytes(values_));
}

hq_tensor Produced::placed(const hq_tensor& workspace) const {
  hq_tensor values = values_;
  if (!has_y_) values.data = workspace.data;
  return values;
}

Grid Produced::make_grid(bool sums_rows) const {
  Grid grid = !is_map()   ? grid_for(values_, call_.job().blocking)
              : sums_rows ? Grid(values_, size_from_end(values_, 0), 1)
                          : Grid::for_map(values_);
  if (sums_rows) grid.keep_rows_whole();
  return grid;
}

void Produced::merge(Grid& grid) const {
  if (is_map()) return grid.merge_map();
  grid.merge_rows(values_.device.type);
}

}  // namespace hq
