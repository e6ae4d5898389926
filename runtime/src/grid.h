// A call's tensors, folded into the coordinates that every kernel has: column `i` of block `b` of
// row `y`, and any number of batch dimensions.
#pragma once

#include <halquant/halquant.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <initializer_list>
#include <optional>

#include "tensor.h"

namespace hq {

constexpr int kBlockDim = 0;
constexpr int kRowDim = 1;
constexpr int kBatchDim = 2;
constexpr int kMaxDims = HQ_MAX_RANK + 2;
constexpr int kMaxOperands = 8;
constexpr int kMaxExtents = 3;

// What the address of a scale gains, beyond its strides, at each multiple of a power of two. That
// gives the higher bits of a coordinate a stride of their own.
struct Jumps {
  int64_t every_4_columns = 0;
  int64_t every_4_blocks = 0;
  int64_t every_4_rows = 0;
  int64_t every_32_rows = 0;
  int64_t every_128_rows = 0;

  // Their sum up to `index`.
  int64_t until(int dim, int64_t index) const {
    if (dim == kBlockDim) return index / 4 * every_4_blocks;
    if (dim != kRowDim) return 0;
    return index / 4 * every_4_rows + index / 32 * every_32_rows + index / 128 * every_128_rows;
  }

  // 0 if there is none.
  int64_t longest(int dim) const {
    if (dim != kRowDim) return dim == kBlockDim ? std::abs(every_4_blocks) : 0;
    return std::max({std::abs(every_4_rows), std::abs(every_32_rows), std::abs(every_128_rows)});
  }
};

// One tensor, with its strides along the grid's dimensions. They count numbers, of which a pair of
// 4-bit codes is two.
struct Operand {
  enum class Kind : uint8_t {
    kSmall,       // Read or written an element at a time.
    kDense,       // Vectors run along `i`.
    kTransposed,  // Vectors run along `y`.
  };

  std::byte* data = nullptr;
  hq_dtype dtype = 0;
  Kind kind = Kind::kSmall;
  bool counts_tiles = false;  // It has a row for each 128 rows, and so has the kernel's Func.
  uint8_t extent = 0;         // Its place in the grid's.
  int64_t column_stride = 0;
  std::array<int64_t, kMaxDims> strides{};
  Jumps jumps;

  int64_t bytes_to(int dim, int64_t index) const {
    if (dim == kRowDim && counts_tiles) index /= kTileSide;
    const int64_t numbers = index * strides[dim] + jumps.until(dim, index);
    return info(dtype).bits < 8 ? numbers / 2 : numbers * (info(dtype).bits / 8);
  }
};

// Names an operand to a kernel. By default there is none.
struct OperandId {
  bool exists() const { return index >= 0; }

  int index = -1;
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

  // Each of these adds an operand.

  // A tensor of the shape of `values`, or of pairs of them.
  OperandId dense(const hq_tensor& tensor);
  // A tensor with an entry for each block, or `per_block` of them. Its last dimension counts those,
  // or has size 1.
  OperandId per_block(const hq_tensor& tensor, int64_t per_block = 1);
  // A tensor with an entry for each column.
  OperandId per_column(const hq_tensor& tensor, Operand::Kind kind = Operand::Kind::kSmall);
  // A tensor that every block sees whole: one number, or a vector that the kernel indexes itself.
  // It may be NULL.
  OperandId shared(const hq_tensor* tensor, Operand::Kind kind = Operand::Kind::kSmall);

  // The rows in use of each matrix, or NULL. Rows and matrices then stay as they are.
  OperandId counts(const hq_tensor* tensor);

  Operand& operator[](OperandId id) { return operands_.at(id.index); }

  // For a kernel that sums each row: its blocks stay together, in one piece.
  void keep_rows_whole() { has_whole_rows_ = true; }

  // For a padded output. The kernel covers the largest of the extents.
  void set_extent(OperandId id, const Extent& extent);

  // Each joins the dimensions that every operand steps through evenly, as far as the kernel's
  // access pattern allows, and arranges them as its schedule likes them.
  void merge_map();
  void merge_column_map();
  void merge_rows(hq_device_type device_type);
  void merge_segment_map(hq_device_type device_type);
  void merge_tiles();

  // For kernels that take several rows at a time: many blocks of few rows become many rows. A
  // narrower last block would prevent that, so it is returned as a grid of its own.
  std::optional<Grid> make_blocks_rows();

  int64_t width() const { return width_; }
  // What a size class must hold.
  int64_t reach() const {
    return has_whole_rows_ && size(kBlockDim) > 1 ? size(kBlockDim) * kTileSide : width_;
  }
  bool has_whole_rows() const { return has_whole_rows_; }
  OperandId counts() const { return counts_; }
  int64_t rows_per_step() const { return rows_per_step_; }  // A kernel may start at any multiple.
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
  OperandId add(const hq_tensor& tensor, int64_t column_stride, int64_t block_stride,
                Operand::Kind kind);
  void keep_tiles_of_rows_whole();
  bool has_fixed_rows() const { return has_whole_rows_ || counts_.exists(); }
  bool is_plain(int dim) const;
  bool can_merge(int inner) const;
  void set_size(int dim, int64_t size);
  void remove_dim(int dim);
  void merge_from(int first);
  void exchange_blocks_and_rows();

  int64_t width_;
  int64_t rows_per_step_ = 1;
  bool can_divide_steps_ = false;
  bool has_lone_blocks_ = false;
  bool has_whole_rows_ = false;
  OperandId counts_;
  int dims_;
  std::array<int64_t, kMaxDims> batch_sizes_{};
  std::array<Operand, kMaxOperands> operands_;
  std::array<Extent, kMaxExtents> extents_;  // The first is that of `values`.
  size_t operand_count_ = 0;
  size_t extent_count_ = 0;
};

}  // namespace hq
