#include "pipeline/arguments.h"

#include <stdexcept>

#include "numerics/bits.h"

namespace hq::gen {

const Format& TypeParam::format() const {
  const Format* found = std::ranges::find(kFormats, value(), &Format::name);
  if (found == std::end(kFormats)) throw std::runtime_error("no format is named " + value());
  return *found;
}

hq_dtype TypeParam::dtype() const {
  const DTypeInfo* found = std::ranges::find(kDTypes, value(), &DTypeInfo::name);
  return found != std::end(kDTypes) ? found->id : format().codes;
}

ScaleAddress::ScaleAddress(const std::string& tensor)
    : column_stride_("column_stride_of_" + tensor),
      block_stride_("block_stride_of_" + tensor),
      row_stride_("row_stride_of_" + tensor),
      batch_stride_("batch_stride_of_" + tensor),
      every_4_columns_("jump_every_4_columns_of_" + tensor),
      every_4_blocks_("jump_every_4_blocks_of_" + tensor),
      every_4_rows_("jump_every_4_rows_of_" + tensor),
      every_32_rows_("jump_every_32_rows_of_" + tensor),
      every_128_rows_("jump_every_128_rows_of_" + tensor) {}

Expr ScaleAddress::offset(const Expr& column, const Jumps& jumps) const {
  Expr sum = cast<int64_t>(0);
  const auto add = [&](const Expr& index, const Expr& stride) {
    sum += cast<int64_t>(index) * cast<int64_t>(stride);
  };
  const auto add_jump = [&](Jump jump, const Expr& index, const Expr& stride) {
    if (std::ranges::count(jumps, jump) > 0) add(index, stride);
  };
  // From the outside in, so that the first terms leave the inner loops.
  add(z, batch_stride_);
  add_jump(Jump::kEvery128Rows, y / 128, every_128_rows_);
  add_jump(Jump::kEvery32Rows, y / 32, every_32_rows_);
  add_jump(Jump::kEvery4Rows, y / 4, every_4_rows_);
  add(y, row_stride_);
  add_jump(Jump::kEvery4Blocks, b / 4, every_4_blocks_);
  add(b, block_stride_);
  add_jump(Jump::kEvery4Columns, column / 4, every_4_columns_);
  add(column, column_stride_);
  return sum;
}

}  // namespace hq::gen
