// A call's tensors, folded into the coordinates that every kernel has: column `i` of block `b` of
// row `y`, and any number of batch dimensions.
#pragma once

#include <halquant/halquant.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <optional>

#include "tensor.h"

namespace hq {

constexpr int kTileSide = 128;

constexpr int kBlockDim = 0;
constexpr int kRowDim = 1;
constexpr int kBatchDim = 2;
constexpr int kMaxDims = HQ_MAX_RANK + 2;
constexpr int kMaxOperands = 8;
constexpr int kMaxExtents = 3;

// One tensor, with its strides along the grid's dimensions.
struct Operand {
  enum class Kind : uint8_t {
    kSmall,       // Read or written an element at a time.
    kDense,       // Vectors run along `i`.
    kTransposed,  // Vectors run along `y`.
  };

  std::byte* data = nullptr;
  int element_bytes = 0;
  Kind kind = Kind::kSmall;
  bool counts_tiles = false;  // Its row stride steps over 128 rows.
  int packed_dim = -1;        // Along it, four byte-sized entries share an element.
  int64_t column_stride = 0;
  std::array<int64_t, kMaxDims> strides{};
};

// How far a tensor reaches. Only the last block of a row may be narrower than the others.
struct Extent {
  int64_t last_width = 0;
  std::array<int64_t, 2> sizes{};  // Along kBlockDim and kRowDim.

  static Extent of(int64_t columns, int64_t rows, int64_t width);
};

// Lengthens the rows of tensors of one shape, as far as all of them step evenly from row to row. A
// tensor with an entry for each row is given with stride 0 in its last dimension.
void join_rows(std::initializer_list<hq_tensor*> tensors);

class Grid {
 public:
  // Cuts the rows of `values` into `blocks` blocks of `width`; its leading dimensions are a batch.
  Grid(const hq_tensor& values, int64_t width, int64_t blocks);

  // For operators whose elements stand alone: blocks of a width that suits the device.
  static Grid for_map(const hq_tensor& values);
  static Grid for_column_map(const hq_tensor& values);

  // Operands are added in the order of the kernel's buffers, inputs first.

  // A tensor of the shape of `values`.
  void add_dense(const hq_tensor& tensor);
  // A tensor with an entry for each block. Its last dimension counts blocks, or has size 1.
  Operand& add_per_block(const hq_tensor& tensor);
  // A tensor with an entry for each column.
  Operand& add_per_column(const hq_tensor& tensor);
  // A tensor that every block sees whole: one number, or a vector that the kernel indexes itself.
  Operand& add_shared(const hq_tensor& tensor);
  void add_absent() { operands_.at(operand_count_++) = {}; }
  void repeat_last() {
    operands_.at(operand_count_) = operands_[operand_count_ - 1];
    operand_count_++;
  }

  // A padded output. The kernel covers the largest of the extents.
  void add_extent(const Extent& extent) { extents_.at(extent_count_++) = extent; }

  // Each joins the dimensions that every operand steps through evenly, as far as the kernel's
  // access pattern allows, and arranges them as its schedule likes them.
  void merge_map();
  void merge_column_map();
  void merge_rows(hq_device_type device_type);
  void merge_tiles();

  // For kernels that take several rows at a time: many blocks of few rows become many rows. A
  // narrower last block would prevent that, so it is returned as a grid of its own.
  std::optional<Grid> turn_blocks_into_rows();

  int64_t width() const { return width_; }
  int64_t rows_a_step() const { return rows_a_step_; }  // A kernel may start at any multiple.
  // Whether it may also cover a mere part of one step.
  bool can_divide_steps() const { return can_divide_steps_; }
  // Whether a kernel that takes blocks in groups would mostly work on padding.
  bool has_lone_blocks() const { return has_lone_blocks_; }
  int dims() const { return dims_; }
  int64_t size(int dim) const {
    if (dim >= kBatchDim) return batch_sizes_[dim];
    int64_t largest = 0;
    for (const Extent& extent : extents_) largest = std::max(largest, extent.sizes[dim]);
    return largest;
  }
  bool is_empty() const;
  std::span<const Operand> operands() const { return {operands_.data(), operand_count_}; }
  std::span<const Extent> extents() const { return {extents_.data(), extent_count_}; }

 private:
  Operand& add(const hq_tensor& tensor, int64_t column_stride, int64_t block_stride);
  bool is_plain(int dim) const;
  bool can_merge(int inner) const;
  void set_size(int dim, int64_t size);
  void remove_dim(int dim);
  void merge_from(int first);
  void exchange_blocks_and_rows();

  int64_t width_;
  int64_t rows_a_step_ = 1;
  bool can_divide_steps_ = false;
  bool has_lone_blocks_ = false;
  int dims_;
  std::array<int64_t, kMaxDims> batch_sizes_{};
  std::array<Operand, kMaxOperands> operands_;
  std::array<Extent, kMaxExtents> extents_;  // The first is that of `values`.
  size_t operand_count_ = 0;
  size_t extent_count_ = 0;
};

}  // namespace hq
