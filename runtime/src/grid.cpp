#include "grid.h"

#include <algorithm>
#include <utility>

#include "generators/schedules/grids.h"

namespace hq {
namespace {

// A stride along which no step is taken may be any number.
int64_t step_of(const hq_tensor& tensor, int dim) {
  return size_from_end(tensor, dim) > 1 && !is_empty(tensor) ? stride_from_end(tensor, dim) : 0;
}

}  // namespace

Extent Extent::of(int64_t columns, int64_t rows, int64_t width) {
  const int64_t blocks = ceil_div(columns, width);
  return {columns - (blocks - 1) * width, {blocks, rows}};
}

void join_rows(std::initializer_list<hq_tensor*> tensors) {
  const auto steps_evenly = [](const hq_tensor* tensor) {
    return stride_from_end(*tensor, 1) == stride_from_end(*tensor, 0) * size_from_end(*tensor, 0);
  };
  const hq_tensor& first = **tensors.begin();
  while (first.rank > 1 && !is_empty(first) &&
         (size_from_end(first, 1) == 1 || std::ranges::all_of(tensors, steps_evenly))) {
    for (hq_tensor* tensor : tensors) {
      const int last = --tensor->rank;
      tensor->sizes[last - 1] *= tensor->sizes[last];
      tensor->strides[last - 1] = tensor->strides[last];
    }
  }
}

Grid::Grid(const hq_tensor& values, int64_t width, int64_t blocks)
    : width_(blocks == 1 ? size_from_end(values, 0) : width), dims_(std::max(values.rank, 3)) {
  extents_[extent_count_++] = {size_from_end(values, 0) - (blocks - 1) * width,
                               {blocks, size_from_end(values, 1)}};
  for (int dim = kBatchDim; dim < dims_; dim++) batch_sizes_[dim] = size_from_end(values, dim);
}

Grid Grid::for_map(const hq_tensor& values) {
  const GridChoices& choices = grids_for(values.device.type);
  const int64_t columns = size_from_end(values, 0);
  if (columns <= choices.longest_map_row) return {values, columns, columns > 0 ? 1 : 0};
  return {values, choices.map_width, ceil_div(columns, choices.map_width)};
}

Grid Grid::for_column_map(const hq_tensor& values) {
  const int64_t width = grids_for(values.device.type).column_map_width;
  return {values, width, ceil_div(size_from_end(values, 0), width)};
}

OperandId Grid::add(const hq_tensor& tensor, int64_t column_stride, int64_t block_stride,
                    Operand::Kind kind) {
  const OperandId id{static_cast<int>(operand_count_++)};
  Operand& operand = (*this)[id];
  operand.data = static_cast<std::byte*>(tensor.data);
  operand.dtype = tensor.dtype;
  operand.kind = kind;
  if (hq::is_empty(tensor)) return id;
  operand.column_stride = column_stride;
  operand.strides[kBlockDim] = block_stride;
  for (int dim = kRowDim; dim < dims_; dim++) {
    operand.strides[dim] = step_of(tensor, dim) * info(tensor.dtype).numbers_per_element();
  }
  return id;
}

OperandId Grid::dense(const hq_tensor& tensor) {
  return add(tensor, 1, width_, Operand::Kind::kDense);
}

OperandId Grid::per_block(const hq_tensor& tensor, int64_t per_block) {
  const int64_t stride = step_of(tensor, 0);
  return add(tensor, per_block > 1 ? stride : 0,
             size_from_end(tensor, 0) > per_block ? stride * per_block : 0, Operand::Kind::kSmall);
}

OperandId Grid::per_column(const hq_tensor& tensor, Operand::Kind kind) {
  const int64_t stride = step_of(tensor, 0);
  return add(tensor, stride, size_from_end(tensor, 0) > width_ ? stride * width_ : 0, kind);
}

OperandId Grid::shared(const hq_tensor* tensor, Operand::Kind kind) {
  if (tensor == nullptr) return {};
  const OperandId id = add(*tensor, step_of(*tensor, 0), 0, kind);
  (*this)[id].strides = {};
  return id;
}

OperandId Grid::counts(const hq_tensor* tensor) {
  counts_ = shared(tensor);
  if (counts_.exists())
    std::swap((*this)[counts_].strides[kBatchDim], (*this)[counts_].column_stride);
  return counts_;
}

void Grid::set_extent(OperandId id, const Extent& extent) {
  (*this)[id].extent = static_cast<uint8_t>(extent_count_);
  extents_.at(extent_count_++) = extent;
}

bool Grid::is_empty() const {
  const auto has_elements = [](const Extent& extent) {
    return extent.sizes[kBlockDim] > 0 && extent.sizes[kRowDim] > 0;
  };
  return std::ranges::none_of(extents(), has_elements) ||
         std::count(batch_sizes_.begin() + kBatchDim, batch_sizes_.begin() + dims_, 0) > 0;
}

// Whether every step along `dim` is like every other.
bool Grid::is_plain(int dim) const {
  if (dim == kBlockDim && extents_[0].last_width != width_) return false;
  return std::ranges::none_of(operands(), [&](const Operand& operand) {
    return operand.jumps.longest(dim) != 0 || (dim == kRowDim && operand.counts_tiles);
  });
}

bool Grid::can_merge(int inner) const {
  if (counts_.exists() || (has_whole_rows_ && inner == kBlockDim)) return false;
  const int outer = inner + 1;
  for (const int dim : {inner, outer}) {
    const auto is_padded = [&](const Extent& extent) {
      return extent.sizes[dim] != 0 && extent.sizes[dim] != extents_[0].sizes[dim];
    };
    if (!is_plain(dim) || (dim < kBatchDim && std::ranges::any_of(extents(), is_padded))) {
      return false;
    }
  }
  return size(inner) == 1 || size(outer) == 1 ||
         std::ranges::all_of(operands(), [&](const Operand& operand) {
           return operand.strides[outer] == operand.strides[inner] * size(inner);
         });
}

void Grid::set_size(int dim, int64_t size) {
  if (dim >= kBatchDim) {
    batch_sizes_[dim] = size;
    return;
  }
  for (Extent& extent : std::span(extents_.data(), extent_count_)) {
    if (extent.sizes[dim] != 0) extent.sizes[dim] = size;
  }
}

// The dimensions outside it move in, and one of size 1 follows them.
void Grid::remove_dim(int dim) {
  for (; dim < dims_; dim++) {
    const bool is_last = dim + 1 == dims_;
    set_size(dim, is_last ? 1 : size(dim + 1));
    for (Operand& operand : std::span(operands_.data(), operand_count_)) {
      operand.strides[dim] = is_last ? 0 : operand.strides[dim + 1];
    }
  }
}

void Grid::merge_from(int first) {
  if (is_empty()) return;
  int live = dims_;
  while (live > first && size(live - 1) == 1) live--;  // These have nothing to add.
  for (int inner = first; inner + 1 < live;) {
    if (!can_merge(inner)) {
      inner++;
      continue;
    }
    if (size(inner) == 1) {
      for (Operand& operand : std::span(operands_.data(), operand_count_)) {
        operand.strides[inner] = operand.strides[inner + 1];
      }
    }
    set_size(inner, size(inner) * size(inner + 1));
    remove_dim(inner + 1);
    live--;
  }
  dims_ = std::max(live, kBatchDim + 1);
}

// A kernel counts its rows from the start of its piece, so its jumps are right only from there.
void Grid::keep_tiles_of_rows_whole() {
  if (!is_plain(kRowDim)) rows_per_step_ = kTileSide;
}

void Grid::merge_map() {
  keep_tiles_of_rows_whole();
  can_divide_steps_ = true;
  merge_from(kBlockDim);
}

void Grid::merge_column_map() {
  rows_per_step_ = kColumnMapRowsPerRun;
  merge_from(kRowDim);
}

void Grid::merge_rows(hq_device_type device_type) {
  keep_tiles_of_rows_whole();
  merge_from(kBlockDim);
  const bool more_blocks = size(kBlockDim) > size(kRowDim);
  if (grids_for(device_type).groups_blocks ? !more_blocks && size(kBlockDim) < kFullGroup
                                           : more_blocks) {
    exchange_blocks_and_rows();
  }
  has_lone_blocks_ = device_type == HQ_CPU && size(kBlockDim) == 1;
}

// As a map, but a CPU's kernel takes its blocks in groups.
void Grid::merge_segment_map(hq_device_type device_type) {
  if (grids_for(device_type).groups_blocks) return merge_rows(device_type);
  merge_map();
}

void Grid::merge_tiles() {
  rows_per_step_ = kTileSide;
  merge_from(kBatchDim);
}

std::optional<Grid> Grid::make_blocks_rows() {
  std::optional<Grid> last;
  if (rows_per_step_ > 1 || has_fixed_rows() || size(kBlockDim) <= size(kRowDim)) return last;
  const auto is_packed = [](const Operand& operand) {
    return operand.jumps.longest(kBlockDim) != 0;
  };
  if (extent_count_ == 1 && extents_[0].last_width != width_ &&
      std::ranges::none_of(operands(), is_packed)) {
    last = *this;
    last->set_size(kBlockDim, 1);
    set_size(kBlockDim, size(kBlockDim) - 1);
    extents_[0].last_width = width_;
    for (Operand& operand : std::span(last->operands_.data(), operand_count_)) {
      operand.data += operand.bytes_to(kBlockDim, size(kBlockDim));
    }
  }
  exchange_blocks_and_rows();
  return last;
}

void Grid::exchange_blocks_and_rows() {
  if (has_fixed_rows() || !is_plain(kBlockDim) || !is_plain(kRowDim)) return;
  for (Operand& operand : std::span(operands_.data(), operand_count_)) {
    std::swap(operand.strides[kBlockDim], operand.strides[kRowDim]);
  }
  for (Extent& extent : std::span(extents_.data(), extent_count_)) {
    std::swap(extent.sizes[kBlockDim], extent.sizes[kRowDim]);
  }
}

}  // namespace hq
