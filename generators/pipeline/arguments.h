// The kinds of argument that a generator declares. signature.cpp turns them into a struct for the
// runtime. An input named ATTRIBUTE_of_TENSOR or ATTRIBUTE_of_piece is no field of that struct: the
// runtime works it out for each piece of the work, as runtime/src/piece.h says.
#pragma once

#include <Halide.h>

#include <string>
#include <vector>

#include "numerics/dtypes.h"
#include "schedules/schedule.h"

namespace hq::gen {

template <typename T>
using Input = Halide::GeneratorInput<T>;
using InputTensor = Halide::GeneratorInput<Halide::Buffer<>>;
using OutputTensor = Halide::GeneratorOutput<Halide::Buffer<>>;

// Names a dtype, or a format.
struct TypeParam : Halide::GeneratorParam<std::string> {
  explicit TypeParam(const std::string& name) : Halide::GeneratorParam<std::string>(name, "f32") {}

  const Format& format() const;
  hq_dtype dtype() const;  // For a format, that of its codes.
};

enum class Direction { kForward, kBackward };

struct DirectionParam : Halide::GeneratorParam<Direction> {
  DirectionParam()
      : Halide::GeneratorParam<Direction>(
            "direction", Direction::kForward,
            {{"forward", Direction::kForward}, {"backward", Direction::kBackward}}) {}

  bool is_backward() const { return *this == Direction::kBackward; }
};

// How far a tensor reaches, in the blocks and rows of the values. Only the last block of a row may
// be narrower than the others. It is empty if the tensor is absent.
struct Extent {
  explicit Extent(const std::string& tensor)
      : last_width("last_width_of_" + tensor),
        blocks("blocks_of_" + tensor),
        rows("rows_of_" + tensor) {}

  Input<int> last_width;
  Input<int> blocks;
  Input<int> rows;
};

// A tensor whose dtype is an argument of the kernel, and not a variant of it.
struct AnyTensor {
  explicit AnyTensor(const std::string& name) : dtype("dtype_of_" + name), bits(name) {}

  Expr is(hq_dtype candidate) const { return dtype == candidate; }
  Expr is_present() const { return dtype != 0; }

  Input<int> dtype;
  Input<Halide::Buffer<uint32_t, kDims>> bits;
};

// How many rows of each matrix are in use. It is absent if all are.
struct Counts {
  AnyTensor tensor{"counts"};
  Input<int> stride{"batch_stride_of_counts"};
  Input<int> first_row{"first_row_of_piece"};
};

// Where a scale lies. Each coordinate has a stride, and at some of its bits a further jump, which
// gives the bits from there on a stride of their own. That covers plain, column-major, packed,
// tiled and swizzled scales. A kernel names the jumps that its formats can have, and pays only for
// those.
class ScaleAddress {
 public:
  enum class Jump { kEvery4Columns, kEvery4Blocks, kEvery4Rows, kEvery32Rows, kEvery128Rows };
  using Jumps = std::vector<Jump>;

  explicit ScaleAddress(const std::string& tensor);

  // In elements, of `column` of block (b, y, z).
  Expr offset(const Expr& column, const Jumps& jumps) const;

 private:
  Input<int> column_stride_;
  Input<int> block_stride_;
  Input<int> row_stride_;
  Input<int> batch_stride_;
  Input<int> every_4_columns_;
  Input<int> every_4_blocks_;
  Input<int> every_4_rows_;
  Input<int> every_32_rows_;
  Input<int> every_128_rows_;
};

inline const ScaleAddress::Jumps kSwizzleJumps{ScaleAddress::Jump::kEvery4Columns,
                                               ScaleAddress::Jump::kEvery32Rows,
                                               ScaleAddress::Jump::kEvery128Rows};

constexpr int kDenseColumns = 0;
constexpr int kDenseRows = 2;
constexpr int kAnyStrides = -1;

// Starts every coordinate at 0, and frees all strides but that of `dense_dim`.
template <typename Tensor>
void set_layout(Tensor&& tensor, int dense_dim) {
  for (int dim = 0; dim < kDims; dim++) {
    tensor.dim(dim).set_min(0).set_stride(dim == dense_dim ? Expr(1) : Expr());
  }
}

}  // namespace hq::gen
