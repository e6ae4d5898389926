#include "grid.h"

#include <algorithm>
#include <utility>

namespace hq {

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
  add_extent({size_from_end(values, 0) - (blocks - 1) * width, {blocks, size_from_end(values, 1)}});
  for (int dim = kBatchDim; dim < dims_; dim++) batch_sizes_[dim] = size_from_end(values, dim);
}

Grid Grid::for_map(const hq_tensor& values) {
  // On a GPU a block is one vector for each of a few threads. On a CPU it only has to be short
  // enough for a long row to be shared out.
  const bool on_gpu = values.device.type == HQ_CUDA;
  const int64_t columns = size_from_end(values, 0);
  if (columns <= (on_gpu ? 512 : 32768)) return {values, columns, columns > 0 ? 1 : 0};
  const int64_t width = on_gpu ? 128 : 4096;
  return {values, width, ceil_div(columns, width)};
}

Grid Grid::for_column_map(const hq_tensor& values) {
  const int64_t width = values.device.type == HQ_CUDA ? 256 : 1024;
  return {values, width, ceil_div(size_from_end(values, 0), width)};
}

Operand& Grid::add(const hq_tensor& tensor, int64_t column_stride, int64_t block_stride) {
  Operand& operand = operands_.at(operand_count_++);
  operand.data = static_cast<std::byte*>(tensor.data);
  operand.element_bytes = element_bytes(tensor);
  if (hq::is_empty(tensor)) return operand;
  operand.column_stride = column_stride;
  operand.strides[kBlockDim] = block_stride;
  for (int dim = kRowDim; dim < dims_; dim++) {
    operand.strides[dim] = size_from_end(tensor, dim) > 1 ? stride_from_end(tensor, dim) : 0;
  }
  return operand;
}

void Grid::add_dense(const hq_tensor& tensor) {
  add(tensor, 1, width_).kind = Operand::Kind::kDense;
}

Operand& Grid::add_per_block(const hq_tensor& tensor) {
  return add(tensor, 0, size_from_end(tensor, 0) > 1 ? stride_from_end(tensor, 0) : 0);
}

Operand& Grid::add_per_column(const hq_tensor& tensor) {
  const int64_t columns = size_from_end(tensor, 0);
  const int64_t stride = columns > 1 && !hq::is_empty(tensor) ? stride_from_end(tensor, 0) : 0;
  return add(tensor, stride, columns > width_ ? stride * width_ : 0);
}

Operand& Grid::add_shared(const hq_tensor& tensor) {
  Operand& operand = add(tensor, size_from_end(tensor, 0) > 1 ? stride_from_end(tensor, 0) : 0, 0);
  operand.strides = {};
  return operand;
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
    return operand.packed_dim == dim || (dim == kRowDim && operand.counts_tiles);
  });
}

bool Grid::can_merge(int inner) const {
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

void Grid::merge_map() {
  if (std::ranges::any_of(operands(), &Operand::counts_tiles)) rows_a_step_ = kTileSide;
  can_divide_steps_ = true;
  merge_from(kBlockDim);
}

// A kernel works out its columns' parameters each time that it runs, so it should see many rows.
void Grid::merge_column_map() {
  rows_a_step_ = 256;
  merge_from(kRowDim);
}

// A CPU works on a group of neighbouring blocks at a time, and a GPU on a group of rows.
void Grid::merge_rows(hq_device_type device_type) {
  merge_from(kBlockDim);
  const bool more_blocks = size(kBlockDim) > size(kRowDim);
  if (device_type == HQ_CUDA ? more_blocks : !more_blocks && size(kBlockDim) < 8) {
    exchange_blocks_and_rows();
  }
  has_lone_blocks_ = device_type == HQ_CPU && size(kBlockDim) == 1;
}

void Grid::merge_tiles() {
  rows_a_step_ = kTileSide;
  merge_from(kBatchDim);
}

std::optional<Grid> Grid::turn_blocks_into_rows() {
  std::optional<Grid> last;
  if (rows_a_step_ > 1 || size(kBlockDim) <= size(kRowDim)) return last;
  const auto is_packed = [](const Operand& operand) { return operand.packed_dim >= 0; };
  if (extent_count_ == 1 && extents_[0].last_width != width_ &&
      std::ranges::none_of(operands(), is_packed)) {
    last = *this;
    last->set_size(kBlockDim, 1);
    set_size(kBlockDim, size(kBlockDim) - 1);
    extents_[0].last_width = width_;
    for (Operand& operand : std::span(last->operands_.data(), operand_count_)) {
      operand.data += size(kBlockDim) * operand.strides[kBlockDim] * operand.element_bytes;
    }
  }
  exchange_blocks_and_rows();
  return last;
}

void Grid::exchange_blocks_and_rows() {
  if (!is_plain(kBlockDim) || !is_plain(kRowDim)) return;
  for (Operand& operand : std::span(operands_.data(), operand_count_)) {
    std::swap(operand.strides[kBlockDim], operand.strides[kRowDim]);
  }
  for (Extent& extent : std::span(extents_.data(), extent_count_)) {
    std::swap(extent.sizes[kBlockDim], extent.sizes[kRowDim]);
  }
}

}  // namespace hq
